// Inner products whose sums have one order on every processor.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstring>

namespace keyrow::retrieval {

using Quad = float __attribute__((vector_size(16)));

inline Quad quad_at(const float* values) {
  Quad quad;
  std::memcpy(&quad, values, sizeof quad);
  return quad;
}

inline float dot(const float* a, const float* b, std::size_t size) {
  Quad even = {};
  Quad odd = {};
  std::size_t i = 0;
  for (; i + 8 <= size; i += 8) {
    even += quad_at(a + i) * quad_at(b + i);
    odd += quad_at(a + i + 4) * quad_at(b + i + 4);
  }
  even += odd;
  float sum = (even[0] + even[2]) + (even[1] + even[3]);
  for (; i < size; ++i) sum += a[i] * b[i];
  return sum;
}

// 0 for a square that is too small to divide by.
inline float inverse_root(float square) { return square > 1e-30F ? 1 / std::sqrt(square) : 0; }

}  // namespace keyrow::retrieval
