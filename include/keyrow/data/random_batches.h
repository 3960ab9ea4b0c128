// Batches of any shape whose labels are drawn from a hidden model of their ids and numbers.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "keyrow/arrays.h"

namespace keyrow::data {

struct RandomFeature {
  std::uint64_t bound;  // Ids lie below it.
  std::uint32_t shortest_bag;
  std::uint32_t longest_bag;
};

struct RandomShape {
  std::vector<RandomFeature> features;
  double skew;         // The exponent of the ids' power law; 0 is uniform.
  std::uint64_t seed;  // Decides the hidden model, which all ranks and batches share.
};

// Fills one batch, which depends only on the shape, `rank` and `number`. `lengths` has a row for
// each feature, and `dense` for each sample. Returns the keys, feature by feature.
std::vector<Key> random_batch(const RandomShape& shape, std::uint64_t rank, std::uint64_t number,
                              MatrixView<std::int32_t> lengths, MatrixView<float> dense,
                              std::span<float> labels);

}  // namespace keyrow::data
