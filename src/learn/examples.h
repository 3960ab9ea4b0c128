// Rows that have been checked, and batches of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "keyrow/countnet.h"

namespace keyrow::learn {

class CheckedExamples {
 public:
  // Throws std::invalid_argument unless the rows suit the model. Labels and weights are left out
  // unless they are `labelled`.
  CheckedExamples(const char* operation, const Examples& examples, const CountNetOptions& options,
                  bool labelled);
  CheckedExamples(const CheckedExamples&) = delete;
  CheckedExamples& operator=(const CheckedExamples&) = delete;

  // From here on it does not need the caller's memory.
  void copy();

  // In place of those that it came with.
  void set_weights(std::vector<float> weights) { view_.weights = weights_ = std::move(weights); }

  std::size_t size() const { return view_.numbers.rows; }
  float label(std::size_t row) const { return view_.labels[row]; }
  float weight(std::size_t row) const { return view_.weights.empty() ? 1 : view_.weights[row]; }
  float number(std::size_t column, std::size_t row) const {
    return view_.numbers.data[row * view_.numbers.stride + column];
  }

  bool has_bags(std::size_t column) const { return has_bags_[column] != 0; }
  // One for each row, unless the column has bags.
  const Key* keys(std::size_t column) const { return cell(column, 0).data(); }
  std::span<const Key> cell(std::size_t column, std::size_t row) const {
    const std::size_t at = column * size() + row;
    if (starts_.empty()) return view_.keys.subspan(at, 1);
    return view_.keys.subspan(starts_[at], starts_[at + 1] - starts_[at]);
  }

  // Of all values, in 48 bits.
  std::uint64_t fingerprint() const;

 private:
  void check_cells(const char* operation, std::size_t columns);
  void check_labels(const char* operation, Objective objective) const;

  Examples view_;
  std::vector<std::uint32_t> starts_;  // Of each cell and then the end, if any column has bags.
  std::vector<std::uint8_t> has_bags_;
  std::vector<float> copied_floats_;
  std::vector<Key> copied_keys_;
  std::vector<float> weights_;
};

using RowList = std::span<const std::uint32_t>;

struct Batch {
  const CheckedExamples& examples;
  RowList rows;
};

// 0, 1, 2 and so on.
std::vector<std::uint32_t> all_rows(std::size_t count);

}  // namespace keyrow::learn
