// What is known of one user, as ranking reads it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "retrieval/model_arrays.h"

namespace keyrow::retrieval {

inline float recency_of(std::size_t source) { return 1 / (2 + static_cast<float>(source)); }

struct History {
  std::vector<std::uint32_t> seen;  // All its items.
  // Those that ranking starts from, with weights above 0. If there are times, the newest is first.
  std::vector<std::uint32_t> sources;
  std::vector<float> weights;

  void read_user(const ModelArrays& model, std::int32_t user);  // -1 has no items.
  void read_keys(const ModelArrays& model, std::span<const Key> oldest_first);

  // Writes the unit vector along the weighted sum of the sources' unit vectors, or zeros. With
  // `is_skewed`, each also counts by its length and, if there are times, its recency.
  void direction(const ModelArrays& model, bool is_skewed, std::span<float> result) const;
};

}  // namespace keyrow::retrieval
