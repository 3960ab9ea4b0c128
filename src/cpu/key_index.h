// The map from keys to rows: linear probing over cache lines of five slots.
//
// It grows without a pause and without holding two copies. A sweep moves keys, in the order of
// their hashes, from the old array to a larger one, a few for each insert, and releases the old
// pages behind it. A search reads one array only.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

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
  void make_way(std::size_t count) noexcept;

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
  RowId insert(Key key, RowId row) noexcept {
    for (IndexLine* line = view_.home(key);; ++line) {
      for (int slot = 0; slot < kLineSlots; ++slot) {
        if (line->rows[slot] == kNoRow) {
          line->keys[slot] = key;
          ++size_;
          return line->rows[slot] = row;
        }
        if (line->keys[slot] == key) return line->rows[slot];
      }
    }
  }

  // Returns the row that the key had, or kNoRow. It leaves no tombstone.
  RowId erase(Key key) noexcept;

  // Calls visit(key, row) for every key, in an order that differs from run to run.
  template <class Visit>
  void for_each(const Visit& visit) const {
    visit_lines(view_.parts[0].lines, swept_, view_.parts[0].count, visit);
    if (growing()) visit_lines(view_.parts[1].lines, 0, lines_in_use_of_next(), visit);
  }

 private:
  bool growing() const { return view_.parts[1].lines != nullptr; }
  std::size_t lines_in_use_of_next() const;
  void sweep_to(std::size_t end) noexcept;

  template <class Visit>
  static void visit_lines(const IndexLine* lines, std::size_t begin, std::size_t end,
                          const Visit& visit) {
    for (std::size_t i = begin; i < end || (i > begin && lines[i - 1].full()); ++i) {
      for (int slot = 0; slot < kLineSlots && lines[i].rows[slot] != kNoRow; ++slot) {
        visit(lines[i].keys[slot], lines[i].rows[slot]);
      }
    }
  }

  Region current_;
  Region next_;
  IndexView view_ = {};
  std::size_t size_ = 0;
  std::size_t swept_ = 0;  // Lines of `current_` that have moved to `next_`.
};

}  // namespace keyrow::cpu
