// Use counts for rows that were saved without any, and are loaded into a table with max_rows.
//
// A table without a limit counts nothing, but two things grow with a row's uses. One is the sum of
// its squared gradients, which every optimizer but SGD keeps. That misses a frequent key that the
// model predicts well. Such a key's row has moved far from its start near zero, so the other is the
// row's squared norm. The estimate is the mean of the two, each as a multiple of its median.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "backend/snapshot.h"
#include "checkpoint/directory.h"
#include "checkpoint/manifest.h"

namespace keyrow::checkpoint {

class UsageEstimate {
 public:
  // Whether the table was saved with an optimizer, and the files of its state are there.
  static bool is_possible(const Directory& directory, const TableRecord& record);

  // Takes the medians from a sample of the rows. All ranks get the same medians.
  UsageEstimate(const Directory& directory, const TableRecord& record, const TableOptions& options,
                bool rows_hold_counts);

  // `rows` and `state` are those of `keys`, as they were saved.
  void fill(std::span<const Key> keys, const std::byte* rows, std::span<const float> state,
            std::span<KeyUsage> usage) const;

 private:
  using Measures = std::array<double, 2>;  // A row's squared norm, and its squared gradients.

  Measures measure(const std::byte* row, std::span<const float> state) const;

  OptimizerRecord optimizer_;
  RowType dtype_;
  std::size_t dim_;
  std::size_t row_bytes_;
  double oldest_age_;
  bool rows_hold_counts_;
  Measures medians_ = {1, 1};
};

}  // namespace keyrow::checkpoint
