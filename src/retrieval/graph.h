// Interactions as a graph of numbered users and items, with each side's edges in one list.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "keyrow/retrieval/interactions.h"

namespace keyrow::retrieval {

// Ranking reads so many of a user's items, and each of them is paired with so many others. It keeps
// the work linear in the interactions.
constexpr std::size_t kMaxHistory = 512;

// An edge's weight. The median strength gives 1, and a thousand plays of a song only 10.
inline float damped(float strength, double median) {
  if (strength == median) return 1;
  return static_cast<float>(std::min(std::log2(1 + strength / median), 32.0));
}

struct Graph {
  explicit Graph(const Interactions& interactions);

  std::size_t user_count() const { return user_keys.size(); }
  std::size_t item_count() const { return item_keys.size(); }

  double median_strength = 1;  // Of those above 0.

  // Users are numbered by ascending key. A user's edges start with the newest. Without times they
  // go by the item's number, or beyond kMaxHistory at random.
  std::vector<Key> user_keys;
  std::vector<float> user_degrees;  // A degree is the sum of the edges' weights.
  std::vector<std::int64_t> user_offsets;
  std::vector<std::int32_t> items;
  std::vector<float> strengths;
  std::vector<float> weights;
  std::vector<double> times;  // Or empty.

  // Items are numbered by falling degree, and then by key, so that the busy ones share cache lines.
  std::vector<Key> item_keys;
  std::vector<std::int32_t> items_by_key;
  std::vector<float> item_degrees;
  std::vector<std::int64_t> item_offsets;
  struct UserEdge {
    std::uint32_t user;
    std::uint32_t edge;  // Its place in `items`.
  };
  std::vector<UserEdge> users;
};

// Each degree to this power, with degrees below 1 taken as 1.
std::vector<float> powers_of(std::span<const float> degrees, double exponent);

}  // namespace keyrow::retrieval
