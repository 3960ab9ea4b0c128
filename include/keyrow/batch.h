// A batch of bags of ids, in the layout of TorchRec's KeyedJaggedTensor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "keyrow/arrays.h"

namespace keyrow {

enum class Pooling : std::uint8_t { kSum, kMean };

// How `JaggedBatch::bags` divides the keys.
enum class BagFormat : std::uint8_t {
  kOffsets,  // Where each bag starts, then the number of keys.
  kStarts,   // Where each bag starts; the last bag takes the rest.
  kLengths,  // The number of keys in each bag.
  kUniform,  // All bags have the same length, and `bags` is not read.
};

// There are `inputs * samples` bags, and bag `i * samples + s` belongs to input i and sample s.
// A batch holds at most 2^31 - 1 keys. Its memory may be reused as soon as a call returns.
struct JaggedBatch {
  IntView keys;
  IntView bags;
  BagFormat format = BagFormat::kOffsets;
  std::size_t inputs = 1;
  std::size_t samples = 0;
  std::optional<std::span<const float>> weights = std::nullopt;  // One for each key.
  // The number of ids of each input, in host memory; or empty. Without it, a lookup of several
  // inputs whose bags lie on a GPU has to wait for them.
  std::span<const std::size_t> ids_per_input = {};
  // For a batch whose duplicates have been removed: how many more times each key counts towards
  // admission and eviction; or empty.
  std::span<const std::uint32_t> repeats = {};
  // Needed if `repeats` lie on a GPU: in no input do those of one key add up to more.
  std::uint64_t max_repeats = 0;
};

}  // namespace keyrow
