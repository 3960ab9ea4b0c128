// A perfect hash function: it gives each key of a fixed set a slot of its own.
//
// Keys fall into buckets of about three. Each bucket has a 16-bit pilot, chosen so that its keys
// land on free slots. So a search reads one pilot and one slot, however the keys were chosen.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/random.h"
#include "keyrow/arrays.h"

namespace keyrow::serve {

using Pilot = std::uint16_t;

// Stored exports depend on these bits, so they never change.
struct PerfectHash {
  static constexpr std::uint64_t kMaxKeys = 4'000'000'000;

  PerfectHash(std::uint64_t keys, std::uint64_t file_seed)
      : seed(file_seed), buckets(keys / 3 + 1), slots(keys + keys / 32 + 1) {}

  std::uint64_t hash(Key key) const { return mix64(static_cast<std::uint64_t>(key) ^ seed); }
  std::uint64_t bucket(std::uint64_t hash) const { return scaled(hash, buckets); }
  std::uint64_t slot(std::uint64_t hash, Pilot pilot) const {
    return scaled((hash ^ pilot * 0x9e3779b97f4a7c15) * 0xd6e8feb86659fd93, slots);
  }

  std::uint64_t seed;
  std::uint64_t buckets;
  std::uint64_t slots;

 private:
  static std::uint64_t scaled(std::uint64_t bits, std::uint64_t range) {
    return static_cast<std::uint64_t>(static_cast<__uint128_t>(bits) * range >> 64);
  }
};

// A pilot for each bucket of these distinct keys. In the rare case that the seed allows none, the
// result is empty.
std::vector<Pilot> find_pilots(const PerfectHash& function, std::span<const Key> keys);

}  // namespace keyrow::serve
