#include "cpu/grouping.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/parallel.h"

namespace keyrow::cpu {
namespace {

// The counters of a longer digit do not stay in the first-level cache. With many entries, that
// costs less than another pass.
constexpr std::size_t kCachedDigitBits = 11;
constexpr std::size_t kMaxDigitBits = 13;

// One pass of the radix sort. With skewed ids, successive increments hit the same counter and wait
// for each other. So each half of the entries has its own counters, and the two chains overlap.
void sort_by_digit(const Entry* from, Entry* to, std::size_t count, std::size_t shift,
                   std::size_t bits) {
  std::array<std::array<std::uint32_t, 2>, std::size_t{1} << kMaxDigitBits> places;
  const std::size_t digits = std::size_t{1} << bits;
  const std::size_t half = count / 2;
  const auto for_entries = [&](const auto& visit) {
    for (std::size_t i = 0; i < half; ++i) {
      const Entry low = from[i];
      const Entry high = from[half + i];
      visit(low, places[(low >> shift) & (digits - 1)][0]);
      visit(high, places[(high >> shift) & (digits - 1)][1]);
    }
    if (count % 2 != 0)
      visit(from[count - 1], places[(from[count - 1] >> shift) & (digits - 1)][1]);
  };
  std::memset(places.data(), 0, digits * sizeof places[0]);
  for_entries([](Entry /*entry*/, std::uint32_t& place) { ++place; });
  std::uint32_t next = 0;
  for (std::size_t digit = 0; digit < digits; ++digit) {
    for (std::uint32_t& place : places[digit]) next += std::exchange(place, next);
  }
  for_entries([to](Entry entry, std::uint32_t& place) { to[place++] = entry; });
}

}  // namespace

Grouper::Grouper(std::size_t capacity)
    : front_(capacity + kLookAhead + 1), back_(capacity + kLookAhead + 1) {}

Groups Grouper::group(std::size_t count, std::size_t row_end) noexcept {
  if (count == 0) return {};
  const std::size_t row_bits = std::bit_width(row_end - 1);
  // With few entries, clearing many counters would cost more than it saves.
  const auto max_bits = count >= std::size_t{2} << kMaxDigitBits
                            ? kMaxDigitBits
                            : std::clamp<std::size_t>(std::bit_width(count), 4, kCachedDigitBits);
  const std::size_t bits = divide_up(row_bits, divide_up(row_bits, max_bits));
  Entry* sorted = front_.data();
  Entry* spare = back_.data();
  for (std::size_t done = 0; done < row_bits; done += bits) {
    sort_by_digit(sorted, spare, count, 32 + done, bits);
    std::swap(sorted, spare);
  }
  std::fill_n(sorted + count, kLookAhead, sorted[count - 1]);

  // The spare buffer is free now, and has room for both lists.
  auto* ids = new (spare) RowId[2 * (count + kLookAhead + 1)];
  std::uint32_t* bounds = ids + count + kLookAhead;
  std::size_t groups = 0;
  RowId previous = kNoRow;
  for (std::size_t i = 0; i < count; ++i) {
    const auto row = static_cast<RowId>(sorted[i] >> 32);
    ids[groups] = row;
    bounds[groups] = static_cast<std::uint32_t>(i);
    groups += row != previous ? 1 : 0;
    previous = row;
  }
  std::fill_n(ids + groups, kLookAhead, previous);
  bounds[groups] = static_cast<std::uint32_t>(count);
  return {.entries = sorted, .ids = ids, .bounds = bounds, .count = groups};
}

}  // namespace keyrow::cpu
