// Brings together the entries of each row, with a stable radix sort.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/buffer.h"
#include "cpu/kernels.h"

namespace keyrow::cpu {

constexpr Entry make_entry(RowId row, std::size_t term) { return Entry{row} << 32 | term; }

// Group g is row `ids[g]` with the entries from `bounds[g]` to `bounds[g + 1]`, in their original
// order.
struct Groups {
  const Entry* entries;
  const RowId* ids;
  const std::uint32_t* bounds;
  std::size_t count;
};

// One thread's working memory.
class Grouper {
 public:
  explicit Grouper(std::size_t capacity);

  // Where the caller writes up to `capacity` entries.
  Entry* entries() const { return front_.data(); }

  // All rows are below `row_end`. The result is valid until entries are written again.
  Groups group(std::size_t count, std::size_t row_end) noexcept;

 private:
  Buffer<Entry> front_;
  Buffer<Entry> back_;
};

}  // namespace keyrow::cpu
