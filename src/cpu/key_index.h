// The map from keys to rows: linear probing over cache lines of five slots.
//
// It grows without a pause and without holding two copies. A sweep moves keys, in the order of
// their hashes, from the old array to a larger one, a few for each insert, and releases the old
// pages behind it. A search reads one array only.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/region.h"
#include "cpu/views.h"

namespace keyrow::cpu {

class KeyIndex {
 public:
  KeyIndex();

  const IndexView& view() const { return view_; }
  std::size_t size() const { return size_; }
  std::size_t bytes() const;

  // Inserting up to `count` keys takes these two calls first. Only the first can fail, and only the
  // second takes time.
  void reserve(std::size_t count);
  void prepare_inserts(std::size_t count) noexcept;

  // Sweeps `lines` further, so that growth also ends when inserts stop.
  void keep_growing(std::size_t lines) noexcept {
    if (growing()) sweep_to(std::min<std::size_t>(swept_ + lines, view_.parts[0].count));
  }

  // For a single key; Kernels::find is faster for many.
  RowId find(Key key) const noexcept {
    for (const IndexLine* line = view_.home(key);; ++line) {
      for (int slot = 0; slot < kLineSlots; ++slot) {
        if (line->rows[slot] == kNoRow || line->keys[slot] == key) return line->rows[slot];
      }
    }
  }

  // Returns the key's row, which is `row` if the key is new.
  RowId insert(Key key, RowId row) noexcept { return insert(view_.home(key), key, row); }
  RowId insert(IndexLine* home, Key key, RowId row) noexcept {
    for (IndexLine* line = home;; ++line) {
      // The number of keys in a line cannot be predicted, so no branch depends on it.
      RowId known = kNoRow;
      int used = 0;
      for (int slot = 0; slot < kLineSlots; ++slot) {
        known |= line->rows[slot] & -static_cast<RowId>(line->keys[slot] == key);
        used += line->rows[slot] != kNoRow ? 1 : 0;
      }
      if (known != kNoRow) return known;
      if (used == kLineSlots) continue;
      line->keys[used] = key;
      ++size_;
      return line->rows[used] = row;
    }
  }

  // Returns the row that the key had, or kNoRow. It leaves no tombstone.
  RowId erase(Key key) noexcept;

  // Calls visit(key, row) for every key, in an order that differs from run to run.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const std::span<const IndexLine> part : lines()) {
      for (const IndexLine& line : part) {
        for (int slot = 0; slot < kLineSlots && line.rows[slot] != kNoRow; ++slot) {
          visit(line.keys[slot], line.rows[slot]);
        }
      }
    }
  }

  // All lines that may hold a key.
  std::array<std::span<const IndexLine>, 2> lines() const {
    return {lines_of(0, swept_, view_.parts[0].count), lines_of(1, 0, lines_in_use_of_next())};
  }

 private:
  bool growing() const { return view_.parts[1].lines != nullptr; }
  std::size_t lines_in_use_of_next() const;
  void sweep_to(std::size_t end) noexcept;

  // These lines, and those that they have overflowed into.
  std::span<const IndexLine> lines_of(int part, std::size_t begin, std::size_t end) const {
    const IndexLine* lines = view_.parts[part].lines;
    while (end > begin && lines[end - 1].full()) ++end;
    return {lines + begin, lines + end};
  }

  Region current_;
  Region next_;
  IndexView view_ = {};
  std::size_t size_ = 0;
  std::size_t swept_ = 0;  // Lines of `current_` that have moved to `next_`.
};

}  // namespace keyrow::cpu
