#include "base/sort_keys.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "base/parallel.h"
#include "base/region.h"

namespace keyrow {
namespace {

constexpr std::size_t kMaxComparisonSort = 48;

// Deals the keys into buckets by their highest bits that differ, and sorts each bucket. The result
// is in `keys`.
void sort_with(std::span<Key> keys, Key* scratch) {
  if (keys.size() <= kMaxComparisonSort) return std::sort(keys.begin(), keys.end());
  const auto [lowest, highest] = std::ranges::minmax(keys);
  const auto above = [base = static_cast<std::uint64_t>(lowest)](Key key) {
    return static_cast<std::uint64_t>(key) - base;
  };
  if (lowest == highest) return;
  const int bits = std::min<int>(std::bit_width(keys.size()), 11);
  const int shift = std::max<int>(static_cast<int>(std::bit_width(above(highest))) - bits, 0);
  const std::size_t buckets = (above(highest) >> shift) + 1;
  std::array<std::size_t, 2049> ends;
  std::fill_n(ends.begin(), buckets + 1, 0);
  for (const Key key : keys) ++ends[(above(key) >> shift) + 1];
  std::partial_sum(ends.begin(), ends.begin() + buckets, ends.begin());
  for (const Key key : keys) scratch[ends[above(key) >> shift]++] = key;
  parallel_for(buckets, threads_for(keys.size(), 1 << 16), [&](std::size_t b, int /*worker*/) {
    const std::size_t begin = b == 0 ? 0 : ends[b - 1];
    std::copy(scratch + begin, scratch + ends[b], keys.begin() + begin);
    if (ends[b] - begin > 1) sort_with(keys.subspan(begin, ends[b] - begin), scratch + begin);
  });
}

}  // namespace

void sort_keys(std::span<Key> keys) {
  if (keys.size() <= 4096) return std::sort(keys.begin(), keys.end());
  const Region scratch(keys.size_bytes());
  sort_with(keys, scratch.data<Key>());
}

}  // namespace keyrow
