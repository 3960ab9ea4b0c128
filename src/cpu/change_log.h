// What has happened to a table's rows since it was saved; see Store::track.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/region.h"
#include "cpu/views.h"

namespace keyrow::cpu {

// Until start(), it holds nothing and does nothing.
class ChangeLog {
 public:
  void start(std::size_t row_end, std::size_t log_size) {
    Region removed(log_size * sizeof(Key), 8 * Region::kHugePage);  // It may hardly be used.
    saved_.reserve(row_end);
    removed_ = std::move(removed);
    log_size_ = log_size;
  }
  bool started() const { return log_size_ > 0; }

  void reserve(std::size_t row_end) {
    if (started()) saved_.reserve(row_end);
  }

  // Threads may note different rows at once. Most rows are already marked as changed, so it reads
  // before it writes.
  void note_change(RowId row) const noexcept {
    if (started() && saved()[row] != 0) saved()[row] = 0;
  }
  void note_removal(std::uint64_t number, Key key) noexcept {
    if (started()) removed()[number % log_size_] = key;
  }

  std::uint8_t* saved() const { return saved_.data<std::uint8_t>(); }
  Key* removed() const { return removed_.data<Key>(); }

 private:
  Region saved_;
  Region removed_;
  std::size_t log_size_ = 0;
};

}  // namespace keyrow::cpu
