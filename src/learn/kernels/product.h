// The matrix product. Each result is summed in the order of its terms, whatever the lanes.
#pragma once

#include "cpu/kernels/lanes.h"
#include "learn/kernels.h"

namespace keyrow::cpu::KEYROW_ISA {

using learn::Product;

// A block of results that stays in registers.
template <class L, int kRows, int kVectors>
KEYROW_INLINE void multiply_block(const Product& p, std::size_t row, std::size_t column) {
  using F = typename L::F;
  const float* a = p.a + row * p.a_stride;
  const float* b = p.b + column;
  float* c = p.c + row * p.c_stride + column;
  F sums[kRows * kVectors];
  const auto place = [&](int s) KEYROW_INLINE_LAMBDA {
    return c + s / kVectors * p.c_stride + s % kVectors * L::kCount;
  };
#pragma GCC unroll 8
  for (int s = 0; s < kRows * kVectors; ++s) sums[s] = p.adds ? load<F>(place(s)) : F{};
  for (std::size_t k = 0; k < p.k; ++k, a += p.a_step, b += p.b_stride) {
#pragma GCC unroll 8
    for (int s = 0; s < kRows * kVectors; ++s) {
      sums[s] += a[s / kVectors * p.a_stride] * load<F>(b + s % kVectors * L::kCount);
    }
  }
#pragma GCC unroll 8
  for (int s = 0; s < kRows * kVectors; ++s) store(place(s), sums[s]);
}

// Does as many columns as fit its width, from `column` on, and returns the next.
template <class L, int kVectors>
KEYROW_INLINE std::size_t multiply_columns(const Product& p, std::size_t column) {
  constexpr std::size_t kWidth = std::size_t{kVectors} * L::kCount;
  for (; column + kWidth <= p.n; column += kWidth) {
    std::size_t row = 0;
    for (; row + 4 <= p.m; row += 4) multiply_block<L, 4, kVectors>(p, row, column);
    for (; row < p.m; ++row) multiply_block<L, 1, kVectors>(p, row, column);
  }
  return column;
}

[[gnu::noinline]] inline void multiply(const Product& whole) {
  constexpr std::size_t kDepth = 64;  // So many rows of `b` stay in the first-level cache.
  Product p = whole;
  for (std::size_t k = 0; k < whole.k; k += kDepth) {
    p.a = whole.a + k * p.a_step;
    p.b = whole.b + k * p.b_stride;
    p.k = lesser(kDepth, whole.k - k);
    p.adds = whole.adds || k > 0;
    std::size_t column = multiply_columns<Lanes<kLanes>, 2>(p, 0);
    column = multiply_columns<Lanes<kLanes>, 1>(p, column);
    multiply_columns<Lanes<1>, 1>(p, column);
  }
}

}  // namespace keyrow::cpu::KEYROW_ISA
