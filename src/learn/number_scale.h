// How a column of numbers is standardized and cut into buckets.
//
// A scale is a run of floats in the model's state: the mean, the inverse of the standard deviation,
// and the rising edges between the buckets, filled up with the largest float.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <span>

#include "learn/examples.h"

namespace keyrow::learn {

class NumberScale {
 public:
  static std::size_t floats(std::size_t buckets) { return 1 + std::bit_ceil(buckets); }

  // The buckets hold about equally many rows. A frequent value gets one to itself, and leaves the
  // others to the rest.
  static void fit(const CheckedExamples& sample, std::size_t column, std::size_t buckets,
                  std::span<float> scale);

  explicit NumberScale(std::span<const float> scale) : scale_(scale) {}

  // In standard deviations from the mean, and at most five. A missing value gives 0.
  float standardized(float value) const {
    const float scaled = std::isnan(value) ? 0 : (value - scale_[0]) * scale_[1];
    const float raised = scaled > -5.0F ? scaled : -5.0F;
    return raised < 5.0F ? raised : 5.0F;
  }
  void standardize(std::span<const float> values, float* results) const;

  // The number of edges below each value, or -1 for a missing one.
  void find_buckets(std::span<const float> values, Key* buckets) const;
  // The same for a row, which has a value for each of the `scales`.
  static void find_row_buckets(MatrixView<const float> scales, const float* values, Key* buckets);

 private:
  std::span<const float> scale_;
};

}  // namespace keyrow::learn
