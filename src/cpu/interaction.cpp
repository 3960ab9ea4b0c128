#include "cpu/interaction.h"

#include "base/buffer.h"
#include "base/parallel.h"
#include "cpu/kernels.h"

namespace keyrow::cpu {
namespace {

// Calls body(task) for runs of samples, each with scratch memory of its own.
template <class Body>
void for_samples(const Vectors<const float>& vectors, const Body& body) {
  constexpr std::size_t kGrainProducts = std::size_t{1} << 19;
  const std::size_t side = round_up(vectors.count, InteractionTask::kTile);
  parallel_ranges(vectors.samples, kGrainProducts / (side * side * vectors.dim),
                  [&](std::size_t begin, std::size_t end) {
                    const Buffer<float> square(side * side);
                    const Buffer<float> columns(side * vectors.dim);
                    std::fill_n(square.data(), side * side, 0.0F);
                    std::fill_n(columns.data(), side * vectors.dim, 0.0F);
                    body(InteractionTask{vectors, begin, end, side, square.data(), columns.data()});
                  });
}

}  // namespace

void interact(const Vectors<const float>& vectors, MatrixView<float> result) {
  for_samples(vectors, [&](const InteractionTask& task) {
    kernels().interact(task, result.data, result.stride);
  });
}

void interaction_gradient(const Vectors<const float>& vectors, MatrixView<const float> upstream,
                          const Vectors<float>& gradients) {
  for_samples(vectors, [&](const InteractionTask& task) {
    kernels().interaction_gradient(task, upstream.data, upstream.stride, gradients);
  });
}

}  // namespace keyrow::cpu
