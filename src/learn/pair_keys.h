// The key of a pair of cells. Stored tables depend on these bits.
#pragma once

#include <cstdint>
#include <span>

#include "base/random.h"
#include "keyrow/arrays.h"

namespace keyrow::learn {

// A whole bag counts as one value of a pair, in any order, so a pair costs no more than its cells.
inline std::uint64_t hash_of_cell(std::span<const Key> cell) {
  std::uint64_t sum = 0;
  for (const Key key : cell) sum += mix64(key + 0x9e3779b97f4a7c15);
  return sum;
}

inline Key key_of_pair(std::uint64_t first_hash, std::uint64_t second_hash) {
  return static_cast<Key>(mix64(first_hash) + second_hash);
}

}  // namespace keyrow::learn
