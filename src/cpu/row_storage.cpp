#include "cpu/row_storage.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/memory_check.h"
#include "base/parallel.h"
#include "keyrow/errors.h"

namespace keyrow::cpu {

RowStorage::RowStorage(std::size_t dim, RowType dtype, bool keeps_keys)
    : dim_(dim),
      dtype_(dtype),
      row_bytes_(dim * element_bytes(dtype)),
      keeps_keys_(keeps_keys),
      values_(row_bytes_) {}

RowsView RowStorage::view() const {
  return {.values = values_.data(),
          .dtype = dtype_,
          .dim = dim_,
          .state = state_.data<float>(),
          .state_width = layout_.width,
          .initial_state = layout_.initial,
          .keys = keys_.data<Key>()};
}

std::size_t RowStorage::bytes_per_row() const {
  return row_bytes_ + layout_.width * sizeof(float) + (keeps_keys_ ? sizeof(Key) : 0) +
         (releases_ > 0 ? sizeof(std::uint64_t) : 0);
}

std::size_t RowStorage::bytes() const {
  return end_ * bytes_per_row() + free_count_ * sizeof(RowId);
}

void RowStorage::reserve(std::size_t count) {
  if (count <= free_count_) return;
  const std::size_t rows = end_after(count);
  if (rows > std::numeric_limits<RowId>::max()) {
    fail<OutOfMemory>("insert", rows - 1, " rows are more than a table holds in one process, ",
                      std::numeric_limits<RowId>::max() - 1);
  }
  expect_memory((rows - end_) * bytes_per_row());
  values_.reserve(rows * row_bytes_);
  state_.reserve(rows * layout_.width * sizeof(float));
  if (keeps_keys_) keys_.reserve(rows * sizeof(Key));
  if (released_at_.capacity() > 0) released_at_.reserve(rows * sizeof(std::uint64_t));
}

void RowStorage::reserve_releases() {
  const std::size_t rows = values_.capacity() / row_bytes_;
  released_at_.reserve(rows * sizeof(std::uint64_t));
  free_.reserve(rows * sizeof(RowId));
}

void RowStorage::reserve_state(const StateLayout& layout) {
  const std::size_t width = layout.width - std::min(layout.width, layout_.width);
  expect_memory(end_ * width * sizeof(float));
  next_state_ = Region(end_ * layout.width * sizeof(float));
}

void RowStorage::reset_state(const StateLayout& layout) noexcept {
  state_ = std::move(next_state_);
  layout_ = layout;
  if (layout.initial != 0) refill_state(layout.initial);
}

void RowStorage::refill_state(float initial) noexcept {
  layout_.initial = initial;
  parallel_ranges(end_ * layout_.width, 1 << 20, [&](std::size_t begin, std::size_t end) {
    std::fill(state_.data<float>() + begin, state_.data<float>() + end, initial);
  });
}

}  // namespace keyrow::cpu
