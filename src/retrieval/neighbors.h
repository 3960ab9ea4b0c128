// For each item, the items that share the most users with it.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "retrieval/graph.h"

namespace keyrow::retrieval {

constexpr std::size_t kMaxNeighbors = 128;

// A neighbor's affinity is a sum over the shared users, in which a user of degree d counts d^-0.6,
// times the neighbor's degree to the power kNeighborExponent.
constexpr double kNeighborExponent = -0.3;

// The shares of an item's neighbors add up to 1. They are stored as bfloat16.
struct Neighbor {
  std::uint32_t item;
  std::uint16_t share_bits;
  std::uint16_t broad_share_bits;

  float share() const { return std::bit_cast<float>(std::uint32_t{share_bits} << 16); }
  // The same with d^-0.1, so that busy users count for more.
  float broad_share() const { return std::bit_cast<float>(std::uint32_t{broad_share_bits} << 16); }
};

// What ranking needs to know of an item, apart from its vector and its neighbors.
struct ItemStats {
  float degree;
  float user_activity;  // The mean log of its users' degrees.
  float affinity;       // The sum over its neighbors.
  float self_norm;      // A cosine divides the shared users' sum by both items' values of this.
  float walk_scale;     // The factors on its shares in two of the walks.
  float plain_scale;
  float bias;    // A tenth of the log of its degree, and the last element of its vector.
  float length;  // Of its vector before that was normalized, over the root mean square.
};

struct Neighbors {
  std::vector<std::int64_t> offsets;
  std::vector<Neighbor> lists;
  std::vector<ItemStats> stats;  // Without their `length`.
};

Neighbors find_neighbors(const Graph& graph);

}  // namespace keyrow::retrieval
