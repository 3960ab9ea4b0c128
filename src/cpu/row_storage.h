// A table's rows and their optimizer state, as flat arrays that grow in place.
//
// Values and state lie apart, so that a lookup reads only values and a new optimizer moves no row.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/backend.h"
#include "base/region.h"
#include "cpu/views.h"

namespace keyrow::cpu {

class RowStorage {
 public:
  RowStorage(std::size_t dim, RowType dtype, bool keeps_keys);

  // Valid until the next reserve() or reset_state().
  RowsView view() const;
  std::size_t row_bytes() const { return row_bytes_; }
  std::byte* values_of(RowId row) const { return values_.data() + row * row_bytes_; }
  std::size_t bytes() const;

  // One more than the highest row ever handed out.
  std::size_t end() const { return end_; }
  // The same after `count` calls of take().
  std::size_t end_after(std::size_t count) const {
    return end_ + count - (count < free_count_ ? count : free_count_);
  }

  // Makes room for `count` calls of take().
  void reserve(std::size_t count);
  RowId next() const { return free_count_ > 0 ? free_.data<RowId>()[free_count_ - 1] : end_; }
  // A row that is to be used again soon, for prefetching.
  RowId soon() const { return free_count_ > 16 ? free_.data<RowId>()[free_count_ - 16] : kNoRow; }
  // Hands out row next(). Its values and state are the caller's to fill.
  void take(Key key) noexcept {
    if (keeps_keys_) keys_.data<Key>()[next()] = key;
    if (free_count_ > 0) {
      --free_count_;
    } else {
      ++end_;
    }
  }

  // Makes room for releasing every row, also those that are only reserved.
  void reserve_releases();
  void release(RowId row) noexcept {
    released_at_.data<std::uint64_t>()[row] = ++releases_;
    free_.data<RowId>()[free_count_++] = row;
  }

  // A plan notes releases() when it is made. A row released since then is no longer the one it
  // read.
  std::uint64_t releases() const { return releases_; }
  bool released_since(RowId row, std::uint64_t releases) const {
    return releases != releases_ && released_at_.data<std::uint64_t>()[row] > releases;
  }

  void reserve_state(const StateLayout& layout);
  void reset_state(const StateLayout& layout) noexcept;
  void refill_state(float initial) noexcept;

 private:
  std::size_t bytes_per_row() const;

  std::size_t dim_;
  RowType dtype_;
  std::size_t row_bytes_;
  bool keeps_keys_;
  StateLayout layout_;

  Region values_;
  Region state_;
  Region next_state_;
  Region keys_;
  Region released_at_;  // Empty until the first release.
  Region free_;
  RowId end_ = 1;
  std::size_t free_count_ = 0;
  std::uint64_t releases_ = 0;
};

}  // namespace keyrow::cpu
