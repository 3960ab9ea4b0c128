// Turns columns of text cells, in Arrow's layout, into keys, numbers and labels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "keyrow/arrays.h"

namespace keyrow::data {

class TextColumn {
 public:
  // Cell i is bytes[offsets[i]] up to bytes[offsets[i + 1]]. Throws if the offsets are malformed.
  TextColumn(IntView offsets, std::string_view bytes);

  std::size_t size() const { return offsets_.size() - 1; }
  std::string_view operator[](std::size_t i) const {
    return {bytes_.data() + offsets_[i], static_cast<std::size_t>(offsets_[i + 1] - offsets_[i])};
  }

 private:
  IntView offsets_;
  std::string_view bytes_;
};

struct Cell {
  std::size_t row;
  std::size_t column;
};

// Writes column c to row c of `keys`.
void read_keys(std::span<const TextColumn> columns, MatrixView<Key> keys);

// Writes sign(x) * ln(1 + |x|), which brings counts of any size into a range that a network can
// learn from; an empty cell gives 0. Returns the first cell that is not a finite number.
std::optional<Cell> read_log_counts(std::span<const TextColumn> columns, MatrixView<float> values);

// Returns the first row that holds neither 0 nor 1.
std::optional<std::size_t> read_labels(const TextColumn& column, std::span<float> labels);

}  // namespace keyrow::data
