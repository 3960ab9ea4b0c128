// The arguments of the kernels that compute the norm of the summed gradients.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/tasks/sums.h"

namespace keyrow::gpu {

// ExactSum's bins as 32-bit digits, in several copies so that atomics seldom contend.
struct SquareBins {
  static constexpr int kCopies = 16;
  std::uint64_t digits[kCopies][64][3];
  std::uint64_t infinities;
  std::uint64_t nans;
};

struct AddSquares : Sums {
  SquareBins* bins;
};

}  // namespace keyrow::gpu
