#include "split_part.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace keyrow::tensorflow {

MatrixView<const float> split_part(const Input<float>& whole, std::span<const std::int64_t> split,
                                   std::int64_t part, std::size_t dim, std::vector<float>& spare) {
  const auto require = [&](bool condition) {
    if (condition) return;
    throw std::invalid_argument("a gradient is not a part of the shape " + text_of(whole.shape) +
                                " that has rows of " + std::to_string(dim) + " values");
  };
  const std::int64_t rank = std::ssize(whole.shape);
  require(part >= 0 && part < std::ssize(split) - 1 && split[0] >= -rank && split[0] < rank);
  const auto axis = whole.shape.begin() + (split[0] + rank) % rank;

  Dims sizes(split.begin() + 1, split.end());
  std::int64_t rest = *axis;
  for (const std::int64_t size : sizes) {
    require(size >= -1 && size <= rest);
    rest -= std::max<std::int64_t>(size, 0);
  }
  if (const auto open = std::ranges::find(sizes, -1); open != sizes.end()) {
    *open = std::exchange(rest, 0);
  }
  require(rest == 0 && std::ranges::count(sizes, -1) == 0);
  if (whole.values.empty()) return {nullptr, 0, dim};

  const std::size_t inner =
      std::accumulate(axis + 1, whole.shape.end(), std::size_t{1}, std::multiplies());
  const std::size_t stride = *axis * inner;
  const std::size_t runs = whole.values.size() / stride;
  const std::size_t width = sizes[part] * inner;
  const float* first =
      whole.values.data() + std::reduce(sizes.begin(), sizes.begin() + part) * inner;
  require(runs * width % dim == 0);
  if (width == dim) return {first, runs, dim, stride};
  if (runs == 1) return {first, width / dim, dim};
  spare.resize(runs * width);
  for (std::size_t run = 0; run < runs; ++run) {
    std::copy_n(first + run * stride, width, spare.data() + run * width);
  }
  return {spare.data(), spare.size() / dim, dim};
}

}  // namespace keyrow::tensorflow
