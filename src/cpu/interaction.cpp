#include "cpu/interaction.h"

#include "base/buffer.h"
#include "base/parallel.h"
#include "cpu/kernels.h"

namespace keyrow::cpu {
namespace {

std::size_t sample_grain(const Vectors<const float>& vectors) {
  return (std::size_t{1} << 19) / (vectors.count * vectors.count * vectors.dim + 256);
}

}  // namespace

void interact(const Vectors<const float>& vectors, MatrixView<float> result) {
  const std::size_t side = round_up(vectors.count, InteractionTask::kTile);
  parallel_ranges(vectors.samples, sample_grain(vectors), [&](std::size_t begin, std::size_t end) {
    const Buffer<float> square(side * side);
    const Buffer<float> columns(side * vectors.dim);
    std::fill_n(square.data(), side * side, 0.0F);
    std::fill_n(columns.data(), side * vectors.dim, 0.0F);
    kernels().interact(
        {vectors, begin, end, side, square.data(), columns.data(), result.data, result.stride});
  });
}

void interaction_gradient(const Vectors<const float>& vectors, MatrixView<const float> upstream,
                          const Vectors<float>& gradients) {
  parallel_ranges(vectors.samples, sample_grain(vectors), [&](std::size_t begin, std::size_t end) {
    kernels().interaction_gradient(
        {vectors, begin, end, upstream.data, upstream.stride, gradients});
  });
}

}  // namespace keyrow::cpu
