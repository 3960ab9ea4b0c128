#include "serve/perfect_hash.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <optional>

#include "base/sort_keys.h"

namespace keyrow::serve {
namespace {

constexpr std::size_t kLargestBucket = 32;
// With this bit flipped, hashes sort as keys do.
constexpr std::uint64_t kHashSign = std::uint64_t{1} << 63;

class SlotSet {
 public:
  explicit SlotSet(std::uint64_t slots) : words_(slots / 64 + 1) {}

  std::uint64_t has(std::uint64_t slot) const { return words_[slot / 64] >> slot % 64 & 1; }
  void flip(std::uint64_t slot) { words_[slot / 64] ^= std::uint64_t{1} << slot % 64; }

 private:
  std::vector<std::uint64_t> words_;
};

// Takes the first slots that are free and distinct for all of a bucket's hashes.
std::optional<Pilot> place_bucket(const PerfectHash& function, std::span<const Key> bucket,
                                  SlotSet& taken) {
  std::array<std::uint64_t, kLargestBucket> slots;
  for (unsigned pilot = 0; pilot <= std::numeric_limits<Pilot>::max(); ++pilot) {
    std::uint64_t clashes = 0;
    for (std::size_t i = 0; i < bucket.size(); ++i) {
      slots[i] = function.slot(bucket[i] ^ kHashSign, pilot);
      clashes |= taken.has(slots[i]);
    }
    if (clashes != 0) continue;
    std::size_t placed = 0;
    while (placed < bucket.size() && taken.has(slots[placed]) == 0) taken.flip(slots[placed++]);
    if (placed == bucket.size()) return pilot;
    while (placed > 0) taken.flip(slots[--placed]);
  }
  return std::nullopt;
}

}  // namespace

std::vector<Pilot> find_pilots(const PerfectHash& function, std::span<const Key> keys) {
  std::vector<Key> hashes(keys.size());
  std::ranges::transform(keys, hashes.begin(),
                         [&](Key key) { return static_cast<Key>(function.hash(key) ^ kHashSign); });
  sort_keys(hashes);
  std::vector<std::uint32_t> starts(function.buckets + 1);
  for (const Key hash : hashes) ++starts[function.bucket(hash ^ kHashSign) + 1];
  const std::size_t largest = std::ranges::max(starts);
  if (largest > kLargestBucket) return {};
  std::partial_sum(starts.begin(), starts.end(), starts.begin());

  // Large buckets go first, while most slots are free.
  std::vector<Pilot> pilots(function.buckets);
  SlotSet taken(function.slots);
  for (std::size_t size = largest; size > 0; --size) {
    for (std::size_t bucket = 0; bucket < function.buckets; ++bucket) {
      if (starts[bucket + 1] - starts[bucket] != size) continue;
      const std::optional<Pilot> pilot =
          place_bucket(function, std::span(hashes).subspan(starts[bucket], size), taken);
      if (!pilot) return {};
      pilots[bucket] = *pilot;
    }
  }
  return pilots;
}

}  // namespace keyrow::serve
