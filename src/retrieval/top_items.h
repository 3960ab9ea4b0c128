// Picks the items with the highest scores.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

namespace keyrow::retrieval {

// An item with its score. As an integer it is larger for a higher score, and then for a lower item.
enum class Scored : std::uint64_t {};

inline Scored scored(float score, std::uint32_t item) {
  const auto bits = std::bit_cast<std::uint32_t>(score);
  const std::uint32_t ordered = bits ^ (-(bits >> 31) | 0x80000000U);
  return Scored{std::uint64_t{ordered} << 32 | ~item};
}

inline std::uint32_t item_of(Scored entry) { return ~static_cast<std::uint32_t>(entry); }

inline float score_of(Scored entry) {
  const auto ordered = static_cast<std::uint32_t>(static_cast<std::uint64_t>(entry) >> 32);
  return std::bit_cast<float>(ordered ^ (((ordered >> 31) - 1) | 0x80000000U));
}

// Moves the `count` best entries to the front, in the order that they had, and returns them.
std::span<Scored> keep_best(std::span<Scored> entries, std::size_t count);

// The same, with the best first.
std::span<Scored> sorted_best(std::span<Scored> entries, std::size_t count);

}  // namespace keyrow::retrieval
