// The plain views of an index and of row storage that kernels work on.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/inline.h"
#include "cpu/prefetch.h"
#include "keyrow/arrays.h"
#include "keyrow/options.h"

namespace keyrow::cpu {

// A row's position in its table. Row 0 is all zeros and belongs to no key, so a miss needs no
// branch.
using RowId = std::uint32_t;
constexpr RowId kNoRow = 0;

constexpr int kLineSlots = 5;

// One cache line of the index. Slots fill from the front, and an empty one has row 0, whatever its
// key: that is why no key is reserved. `rows[kLineSlots]` is always 0 and stands for "no match".
struct alignas(kCacheLine) IndexLine {
  Key keys[kLineSlots];
  RowId rows[kLineSlots + 1];

  KEYROW_INLINE bool full() const { return rows[kLineSlots - 1] != kNoRow; }
};

// A key lies in its home line or, if that is full, in one of the next, with only full lines
// between. While the index grows, hashes below `frontier` have their home in `parts[1]`.
struct IndexView {
  struct Part {
    IndexLine* lines;
    std::uint64_t count;
  };

  Part parts[2];
  std::uint64_t frontier;
  std::uint64_t salt;

  KEYROW_INLINE std::uint64_t hash(Key key) const {
    std::uint64_t x = static_cast<std::uint64_t>(key) ^ salt;
    x = (x ^ (x >> 31)) * 0xbf58476d1ce4e5b9;
    return (x ^ (x >> 32)) * 0x94d049bb133111eb;
  }

  // Homes are in the order of their hashes, which is what lets growth be a sweep.
  static KEYROW_INLINE IndexLine* home_in(const Part& part, std::uint64_t hash) {
    return part.lines + static_cast<std::uint64_t>(__uint128_t{hash} * part.count >> 64);
  }

  KEYROW_INLINE IndexLine* home(Key key) const {
    const std::uint64_t h = hash(key);
    return home_in(parts[h < frontier ? 1 : 0], h);
  }
};

struct RowsView {
  void* values;  // `dim` elements per row.
  RowType dtype;
  std::size_t dim;
  float* state;  // `state_width` floats per row.
  std::size_t state_width;
  float initial_state;
  const Key* keys;  // Each row's key, in tables that need it.
};

}  // namespace keyrow::cpu
