#include "learn/number_scale.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "base/inline.h"

namespace keyrow::learn {
namespace {

// Each value has its row of `scales`.
KEYROW_INLINE void search_buckets(MatrixView<const float> scales, const float* values,
                                  Key* buckets) {
  // Searches go in step, so that none waits for its own last comparison.
  constexpr std::size_t kTogether = 8;
  const float* edges = scales.data + 2;
  for (std::size_t first = 0; first < scales.rows; first += kTogether) {
    float group[kTogether];
    std::size_t below[kTogether];
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kTogether; ++i) {
      const std::size_t row = std::min(first + i, scales.rows - 1);
      group[i] = values[row];
      below[i] = row * scales.stride;
    }
    for (std::size_t half = (scales.columns - 1) / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
      for (std::size_t i = 0; i < kTogether; ++i) {
        below[i] += half & -static_cast<std::size_t>(edges[below[i] + half - 1] < group[i]);
      }
    }
    for (std::size_t i = 0, row = first; i < kTogether && row < scales.rows; ++i, ++row) {
      buckets[row] =
          static_cast<Key>(below[i] - row * scales.stride) - (std::isnan(group[i]) ? 1 : 0);
    }
  }
}

}  // namespace

void NumberScale::fit(const CheckedExamples& sample, std::size_t column, std::size_t buckets,
                      std::span<float> scale) {
  constexpr std::size_t kEnoughValues = 1 << 15;
  const std::size_t rows = std::min(sample.size(), kEnoughValues);
  std::vector<float> values;
  for (std::size_t i = 0; i < rows; ++i) {
    const float value = sample.number(column, i * sample.size() / rows);
    if (!std::isnan(value)) values.push_back(value + 0.0F);  // No negative zero.
  }
  if (values.empty()) values.push_back(0);
  std::ranges::sort(values);
  const std::size_t count = values.size();

  const double mean =
      std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(count);
  double squares = 0;
  for (const float value : values) squares += (value - mean) * (value - mean);
  const double deviation = std::sqrt(squares / static_cast<double>(count));
  std::ranges::fill(scale, std::numeric_limits<float>::max());
  scale[0] = static_cast<float>(mean);
  scale[1] =
      values.front() < values.back() ? static_cast<float>(1 / std::max(deviation, 1e-30)) : 1;

  std::vector<std::size_t> ends;  // Of the runs of equal values.
  for (std::size_t i = 1; i <= count; ++i) {
    if (i == count || values[i] != values[i - 1]) ends.push_back(i);
  }
  const auto length = [&](std::size_t run) { return ends[run] - (run > 0 ? ends[run - 1] : 0); };
  // Cuts wherever a bucket has `size` rows, and around each run that is so long by itself.
  std::vector<float> edges;
  const auto cut = [&](std::size_t size) {
    edges.clear();
    for (std::size_t run = 0, start = 0; run + 1 < ends.size() && edges.size() < buckets; ++run) {
      if (ends[run] - start < size && length(run + 1) < size) continue;
      start = ends[run];
      edges.push_back(std::midpoint(values[start - 1], std::nextafter(values[start], values[0])));
    }
    return edges.size() < buckets;
  };
  for (std::size_t size = 1; !cut(size);) size += 1 + size / 8;
  std::ranges::copy(edges, scale.begin() + 2);
}

void NumberScale::standardize(std::span<const float> values, float* results) const {
  const std::array<float, 2> moments = {scale_[0], scale_[1]};  // They then stay in registers.
  for (std::size_t i = 0; i < values.size(); ++i) {
    results[i] = NumberScale(moments).standardized(values[i]);
  }
}

void NumberScale::find_buckets(std::span<const float> values, Key* buckets) const {
  search_buckets({scale_.data(), values.size(), scale_.size(), 0}, values.data(), buckets);
}

void NumberScale::find_row_buckets(MatrixView<const float> scales, const float* values,
                                   Key* buckets) {
  search_buckets(scales, values, buckets);
}

}  // namespace keyrow::learn
