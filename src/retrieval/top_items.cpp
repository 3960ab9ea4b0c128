#include "retrieval/top_items.h"

#include <algorithm>
#include <array>
#include <vector>

namespace keyrow::retrieval {

// A histogram finds the range of the last entry to keep, so that few need comparing.
std::span<Scored> keep_best(std::span<Scored> entries, std::size_t count) {
  if (count >= entries.size() || count == 0) return entries.first(std::min(count, entries.size()));
  constexpr std::uint64_t kBins = 512;
  constexpr int kShift = 32 + 23 - 5;  // 32 bins to each factor of two.
  std::uint64_t top = 0;
  for (const Scored entry : entries) top = std::max(top, static_cast<std::uint64_t>(entry));
  const auto bin_of = [top](Scored entry) {
    return std::min((top - static_cast<std::uint64_t>(entry)) >> kShift, kBins - 1);
  };
  std::array<std::uint32_t, kBins> sizes = {};
  for (const Scored entry : entries) ++sizes[bin_of(entry)];
  std::size_t last_bin = 0;
  std::size_t better = 0;
  while (better + sizes[last_bin] < count) better += sizes[last_bin++];

  std::size_t kept = 0;
  for (const Scored entry : entries) {
    entries[kept] = entry;
    kept += bin_of(entry) <= last_bin ? 1 : 0;
  }
  entries = entries.first(kept);
  std::vector<Scored> border;
  border.reserve(sizes[last_bin]);
  std::ranges::copy_if(entries, std::back_inserter(border),
                       [&](Scored entry) { return bin_of(entry) == last_bin; });
  const auto worst = border.begin() + static_cast<std::ptrdiff_t>(count - better - 1);
  std::ranges::nth_element(border, worst, std::greater());
  return {entries.begin(),
          std::remove_if(entries.begin(), entries.end(), [&](Scored e) { return e < *worst; })};
}

std::span<Scored> sorted_best(std::span<Scored> entries, std::size_t count) {
  entries = keep_best(entries, count);
  std::ranges::sort(entries, std::greater());
  return entries;
}

}  // namespace keyrow::retrieval
