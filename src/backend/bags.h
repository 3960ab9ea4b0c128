// Checks a batch's offsets or lengths in host memory, and keeps them as offsets for each input.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/buffer.h"
#include "keyrow/batch.h"

namespace keyrow {

// The bags of one input.
struct InputBags {
  std::size_t first = 0;  // The position of its first id in the batch.
  std::size_t count = 0;
  const std::uint32_t* offsets = nullptr;  // From 0; null when every bag has exactly one id.
};

class HostBags {
 public:
  // Throws std::invalid_argument, naming the first bad value. The table layer has checked that
  // `batch.bags` has the right number of values.
  explicit HostBags(const JaggedBatch& batch);

  const InputBags& operator[](std::size_t input) const { return inputs_[input]; }

 private:
  std::vector<InputBags> inputs_;
  Buffer<std::uint32_t> offsets_;
};

}  // namespace keyrow
