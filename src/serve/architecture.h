// What a Scorer needs of each kind of model.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "keyrow/countnet.h"

namespace keyrow::serve {

class ModelParts;

// One column's cells in a chunk.
struct IdCells {
  std::span<const Key> keys;
  const std::int32_t* lengths;  // Null if each cell has one id.
};

// A few rows that have been checked, and whose activations fit the second-level cache.
struct Chunk {
  static constexpr std::size_t kMaxRows = 64;

  MatrixView<const float> numbers;
  std::span<const IdCells> ids;

  std::size_t rows() const { return numbers.rows; }
};

// Working memory of at least this size, from a vector that a thread keeps between calls.
template <class T>
T* room_in(std::vector<T>& memory, std::size_t size) {
  if (memory.size() < size) memory.resize(size);
  return memory.data();
}

class Architecture {
 public:
  virtual ~Architecture() = default;

  // Writes each row's logit, or a regression's prediction, and adds each id column's unknown ids.
  virtual void score(const Chunk& chunk, float* outputs, std::uint64_t* unknown) const = 0;

  // The floats that a row takes before the first layer, by which chunks are sized.
  virtual std::size_t row_floats() const = 0;
};

// Both throw std::invalid_argument unless the parts fit each other.
std::unique_ptr<const Architecture> countnet_of(const ModelParts& parts);
std::unique_ptr<const Architecture> network_of(const ModelParts& parts);  // DLRM, DCN or DeepFM.

}  // namespace keyrow::serve
