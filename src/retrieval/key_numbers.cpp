#include "retrieval/key_numbers.h"

#include <algorithm>
#include <bit>

#include "base/parallel.h"
#include "base/random.h"
#include "base/sort_keys.h"

namespace keyrow::retrieval {

KeyNumbers number_keys(std::span<const Key> keys) {
  KeyNumbers result = {{keys.begin(), keys.end()}, std::vector<std::uint32_t>(keys.size())};
  std::vector<Key>& distinct = result.distinct;
  sort_keys(distinct);
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  distinct.shrink_to_fit();

  constexpr std::uint32_t kFree = UINT32_MAX;
  std::vector<std::uint32_t> slots(std::bit_ceil(2 * distinct.size() + 1), kFree);
  // Seeded by the keys themselves, so that no list can be made to collide.
  std::uint64_t seed = 0;
  for (const Key key : distinct) seed = derive(seed, key);
  const auto slot_of = [&](Key key) -> std::uint32_t& {
    std::size_t slot = mix64(key ^ seed) & (slots.size() - 1);
    while (slots[slot] != kFree && distinct[slots[slot]] != key)
      slot = (slot + 1) & (slots.size() - 1);
    return slots[slot];
  };
  for (std::uint32_t number = 0; number < distinct.size(); ++number)
    slot_of(distinct[number]) = number;
  parallel_ranges(keys.size(), 1 << 16, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) result.numbers[i] = slot_of(keys[i]);
  });
  return result;
}

}  // namespace keyrow::retrieval
