// The arguments of the kernels that compute the dot interaction.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/interaction.h"

namespace keyrow::gpu {

struct Interaction {
  Vectors<const float> vectors;
  bool aligned;           // All vectors allow 16-byte accesses.
  std::uint32_t threads;  // For each sample.
  std::size_t stride;     // Of the result, or of its gradient.
};
// A thread makes the products of four vectors with four others.
struct MultiplyVectors : Interaction {
  float* result;
};
// A thread makes four columns of the gradients of four vectors.
struct InteractionGradients : Interaction {
  const float* upstream;
  Vectors<float> gradients;
};

}  // namespace keyrow::gpu
