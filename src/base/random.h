// Counter-based random numbers: pure functions of a seed and a position, with no state to share.
// Stored tables depend on these bits, so they never change.
#pragma once

#include <cstdint>

#include "base/inline.h"

namespace keyrow {

// SplitMix64's bijective finalizer.
KEYROW_INLINE std::uint64_t mix64(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// The seed of sub-stream `index`. For one seed, no two indices give the same result.
KEYROW_INLINE std::uint64_t derive(std::uint64_t seed, std::uint64_t index) {
  return mix64(mix64(index + 0x9e3779b97f4a7c15) ^ seed);
}

// 32 random bits for each column of a stream. U is uint32 or a vector of it; only 32-bit
// multiplications are used, which every SIMD unit has.
template <class U>
KEYROW_INLINE U column_bits(std::uint64_t stream, U column) {
  U x = column * 0x9e3779b9U + static_cast<std::uint32_t>(stream);
  x = (x ^ (x >> 16)) * 0x85ebca6bU;
  x ^= static_cast<std::uint32_t>(stream >> 32);
  x = (x ^ (x >> 13)) * 0xc2b2ae35U;
  x = (x ^ (x >> 16)) * 0x7feb352dU;
  return x ^ (x >> 15);
}

// Maps random bits to the open interval (0, 1).
KEYROW_INLINE double unit_interval(std::uint64_t bits) {
  return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;
}

}  // namespace keyrow
