// The arguments of the kernels that copy bags into messages, and out of them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/views.h"

namespace keyrow::gpu {

// Adjacent bags of one input. They have a thread for each id or each sample, whichever are more.
// `keys`, `lengths` and `weights` are as in BagRun.
struct PackedRun {
  std::size_t first;
  std::size_t keys;
  std::size_t lengths;
  std::size_t weights;
  std::size_t first_id;  // These two in the batch.
  std::size_t first_bag;
  std::size_t ids;
  std::size_t samples;
};

struct PackBags {
  Runs<PackedRun> runs;
  Ints keys;
  const std::uint32_t* offsets;  // Null if all bags have `length` ids.
  std::int32_t length;
  const float* weights;  // May be null.
  std::int64_t* words;
};

struct ClearHalves {
  const std::size_t* halves;
  std::int64_t* words;
};

struct UnpackBags {
  Runs<PackedRun> runs;
  const std::int64_t* words;
  Key* keys;
  std::int32_t* lengths;
  float* weights;  // May be null.
};

}  // namespace keyrow::gpu
