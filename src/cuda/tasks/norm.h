// The arguments of the kernels that compute the norms of the summed gradients.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/tasks/sums.h"

namespace keyrow::gpu {

// ExactSum's bins as 32-bit digits.
struct SquareBins {
  std::uint64_t digits[64][3];
  std::uint64_t infinities;
  std::uint64_t nans;
};

struct AddSquares : Sums {
  SquareBins* bins;  // `copies` for each target.
  std::uint32_t copies;
};

}  // namespace keyrow::gpu
