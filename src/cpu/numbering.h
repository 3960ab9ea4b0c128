// Numbers the distinct rows of a list in the order of their first occurrence, with a hash table
// that stays in the cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/buffer.h"
#include "cpu/kernels.h"

namespace keyrow::cpu {

// Cache lines to prefetch meanwhile, since numbering leaves the memory system idle.
struct PrefetchHint {
  const char* next = nullptr;
  std::size_t stride = 0;
  std::size_t count = 0;
};

// One thread's working memory.
class Numberer {
 public:
  // The highest limit on distinct rows.
  static constexpr std::size_t kMaxDistinct = 57'000;

  // `capacity` is the largest `count` that start() will get.
  explicit Numberer(std::size_t capacity);

  // Begins a list of `count` rows, all below `row_end`, of which `limit` may be distinct.
  void start(std::size_t count, std::size_t row_end, std::size_t limit) noexcept;

  // Writes the number of each of the list's next rows: 0 for kNoRow, and otherwise from 1.
  // `numbers` may be the same array as `rows`, which must end in kLookAhead more items. Gives up,
  // and returns false, soon after the limit is passed, or once so few rows repeat that it is likely
  // to be.
  bool add(std::span<const RowId> rows, RowId* numbers, PrefetchHint hint) noexcept;

  // The distinct rows, starting with number 1. Kernels may read kLookAhead items past the end.
  std::span<const RowId> distinct() noexcept;

 private:
  template <bool kHashed>
  void add_rows(std::span<const RowId> rows, RowId* numbers, PrefetchHint hint) noexcept;

  // Each holds a place in `rows_`, or 0 if it is empty. Place 1 is that of kNoRow.
  Buffer<std::uint16_t> cells_;
  Buffer<RowId> rows_;
  std::size_t next_ = 0;
  std::size_t limit_ = 0;
  int bits_ = 0;
  bool hashed_ = false;  // Otherwise each row of the table has a cell of its own.
};

}  // namespace keyrow::cpu
