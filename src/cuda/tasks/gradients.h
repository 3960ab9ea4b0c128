// The arguments of the kernels that follow an output's gradient back to ids and weights.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/views.h"

namespace keyrow::gpu {

// The rows that one feature of a lookup read, and the gradient of its output.
struct Source {
  std::size_t first;
  Bags bags;
  const RowId* ids;
  const float* weights;  // The batch's, or null.
  const float* scales;
  const Member* members;  // Null if none has been removed since the lookup.
  std::uint64_t epoch;
  const float* gradient;
  std::size_t stride;
  float scale;
  std::uint32_t base;  // Added to a row of its table to make a label; see sums.h.
};

struct AddWeightGradients {
  Source source;
  RowsView rows;
  float* result;
  int shift;
};

}  // namespace keyrow::gpu
