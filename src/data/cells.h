// Turns columns of text cells, in Arrow's layout, into keys, numbers and labels. Only read_keys()
// uses more than one thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "data/numbers.h"
#include "keyrow/arrays.h"

namespace keyrow::data {

class TextColumn {
 public:
  // Cell i is bytes[offsets[i]] up to bytes[offsets[i + 1]]. Throws if the offsets are malformed.
  TextColumn(IntView offsets, std::string_view bytes, Decimal decimal);

  Decimal decimal() const { return decimal_; }

  std::size_t size() const { return offsets_.size() - 1; }
  std::string_view operator[](std::size_t i) const {
    return {bytes_.data() + offsets_[i], static_cast<std::size_t>(offsets_[i + 1] - offsets_[i])};
  }
  std::string_view all() const {
    return bytes_.substr(offsets_[0], offsets_[size()] - offsets_[0]);
  }

 private:
  IntView offsets_;
  std::string_view bytes_;
  Decimal decimal_;
};

// hash_key() of each cell.
void read_keys(const TextColumn& column, std::span<Key> keys);

// The same for a file's cells, where NA and its like are null. Writes column c to row c of `keys`,
// and returns the columns in which some cell has several ids.
std::vector<std::size_t> read_ids(std::span<const TextColumn> columns, MatrixView<Key> keys);

// Reads cells such as a|b|c. Missing ids are left out, but unless `may_be_empty`, a cell without
// any has the key of the empty text. `ends` gets a value for each cell.
std::vector<Key> read_bags(const TextColumn& column, bool may_be_empty,
                           std::span<std::int64_t> ends);

// A missing cell gives 0, and a bad one what read_number() does. With `logarithm`, x becomes
// sign(x) * ln(1 + |x|), which brings counts of any size into a range that a network can learn
// from.
template <class Real>
void read_numbers(std::span<const TextColumn> columns, bool logarithm, MatrixView<Real> values);

// Gives 1, 0, -1, or NaN for what is no label. True and false, and yes and no, are 1 and 0.
void read_labels(const TextColumn& column, std::span<float> labels);

}  // namespace keyrow::data
