#include "cpu/numbering.h"

#include <algorithm>
#include <array>
#include <bit>

namespace keyrow::cpu {
namespace {

// The limit on distinct rows is checked after each chunk of this size.
constexpr std::size_t kNumberedAtOnce = 8192;
constexpr std::size_t kMaxNumbers = Numberer::kMaxDistinct + kNumberedAtOnce;
static_assert(kMaxNumbers + 2 < 1 << 16);

// At most a quarter of the cells fill, so that few searches go past their first.
int cell_bits(std::size_t count) { return static_cast<int>(std::bit_width(4 * count + 3)); }

}  // namespace

Numberer::Numberer(std::size_t capacity)
    : cells_(std::size_t{1} << cell_bits(std::min(capacity, kMaxNumbers))),
      rows_(std::min(capacity, kMaxNumbers) + 3 + kLookAhead) {}

void Numberer::start(std::size_t count, std::size_t row_end, std::size_t limit) noexcept {
  limit_ = limit;
  bits_ = cell_bits(std::min(count, limit + kNumberedAtOnce));
  hashed_ = row_end > std::size_t{1} << bits_;
  std::fill_n(cells_.data(), std::min(row_end, std::size_t{1} << bits_), 0);
  cells_[0] = 1;
  rows_[0] = rows_[1] = kNoRow;
  next_ = 2;
}

template <bool kHashed>
void Numberer::add_rows(std::span<const RowId> rows, RowId* numbers, PrefetchHint hint) noexcept {
  std::uint16_t* const cells = cells_.data();
  const RowId* const list = rows.data();
  RowId* const known = rows_.data();
  const int shift = 32 - bits_;
  const std::size_t mask = (std::size_t{1} << bits_) - 1;
  auto next = static_cast<std::uint32_t>(next_);
  const auto cell_of = [shift](RowId row) { return kHashed ? (row * 0x9e3779b9U) >> shift : row; };
  // Rows are read two iterations early, since a load may wait for the address of the store before
  // it.
  std::array coming = {list[0], list[1]};
  // Whether a row is new cannot be predicted, so no branch depends on that.
  const auto number = [&](std::size_t i) {
    const RowId row = coming[0];
    coming = {coming[1], list[i + 2]};
    if (kHashed) __builtin_prefetch(cells + cell_of(list[i + 16]));
    std::size_t cell = cell_of(row);
    while (kHashed && std::uint64_t{cells[cell]} * (known[cells[cell]] ^ row) != 0) [[unlikely]] {
        cell = (cell + 1) & mask;
      }
    const std::uint32_t held = cells[cell];
    const std::uint32_t is_new = held == 0 ? 1 : 0;
    const std::uint32_t place = held | (next & -is_new);
    cells[cell] = static_cast<std::uint16_t>(place);
    known[next] = row;
    next += is_new;
    numbers[i] = place - 1;
  };
  std::size_t i = 0;
  for (const std::size_t fetched = std::min(hint.count, rows.size()); i < fetched; ++i) {
    prefetch_line(hint.next + i * hint.stride);
    number(i);
  }
  for (; i < rows.size(); ++i) number(i);
  next_ = next;
}

bool Numberer::add(std::span<const RowId> rows, RowId* numbers, PrefetchHint hint) noexcept {
  const std::size_t before = next_ - 2;
  for (std::size_t i = 0; i < rows.size(); i += kNumberedAtOnce, hint = {}) {
    const auto run = rows.subspan(i, std::min(kNumberedAtOnce, rows.size() - i));
    hashed_ ? add_rows<true>(run, numbers + i, hint) : add_rows<false>(run, numbers + i, hint);
    const std::size_t distinct = next_ - 2;
    const bool hardly_repeats = i == 0 && distinct - before > kNumberedAtOnce / 64 * 63;
    if (distinct > limit_ || (hardly_repeats && before + rows.size() > limit_)) return false;
  }
  return true;
}

std::span<const RowId> Numberer::distinct() noexcept {
  std::fill_n(rows_.data() + next_, kLookAhead, kNoRow);
  return {rows_.data() + 2, next_ - 2};
}

}  // namespace keyrow::cpu
