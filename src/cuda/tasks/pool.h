// The arguments of the kernels that pool rows into an output.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/tasks/transfer.h"

namespace keyrow::gpu {

struct PoolFeature {
  std::size_t first;
  Bags bags;
  const RowId* ids;
  float* scales;  // Gets one over each bag's size, for a mean; or null.
  float* output;
  std::size_t stride;
  std::uint32_t table;
  std::uint8_t shift;
  bool may_copy;  // No weights, and as many ids as bags. If one each, a thread takes kGatherRun.
  bool previews;
  bool aligned;  // The output allows 16-byte accesses.
};

template <bool kPreviews>
struct PoolRows {
  Runs<PoolFeature> features;
  const TableView* tables;
  Ints keys;
  const float* weights;  // May be null.
  const std::uint64_t* refused;
};

}  // namespace keyrow::gpu
