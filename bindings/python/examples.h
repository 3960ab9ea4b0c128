// Python's `Examples`, which CountNet and Scorer take.
#pragma once

#include <optional>
#include <vector>

#include "arrays.h"
#include "keyrow/countnet.h"

namespace keyrow::bindings {

using OptionalArray = std::optional<Array>;

// The views, and the arrays that keep their memory alive.
struct OwnedExamples {
  OwnedExamples(const Array& numbers, const Array& keys, const OptionalArray& lengths,
                const OptionalArray& labels, const OptionalArray& weights)
      : arrays{numbers, keys, lengths, labels, weights},
        view{matrix_of<const float>({"Examples", "numbers"}, numbers),
             span_of<const Key>({"Examples", "keys"}, keys)} {
    if (lengths) view.lengths = span_of<const std::int32_t>({"Examples", "lengths"}, *lengths);
    if (labels) view.labels = span_of<const float>({"Examples", "labels"}, *labels);
    if (weights) view.weights = span_of<const float>({"Examples", "weights"}, *weights);
  }

  std::vector<OptionalArray> arrays;
  Examples view;
};

}  // namespace keyrow::bindings
