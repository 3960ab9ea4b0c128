#include "cuda/interaction.h"

#include "base/error.h"
#include "base/parallel.h"
#include "cuda/staging.h"
#include "cuda/tasks/interaction.h"

namespace keyrow::gpu {
namespace {

template <class Float>
MatrixView<Float> dense_of(const Vectors<Float>& vectors) {
  return {vectors.dense, vectors.samples, vectors.dim, vectors.dense_stride};
}

template <class Float>
MatrixView<Float> sparse_of(const Vectors<Float>& vectors) {
  return {vectors.sparse, vectors.samples, (vectors.count - 1) * vectors.dim,
          vectors.sparse_stride};
}

template <class Float>
bool is_aligned(const Vectors<Float>& vectors) {
  return allows_quads(vectors.dense, vectors.dense_stride, vectors.dim) &&
         allows_quads(vectors.sparse, vectors.sparse_stride, vectors.dim);
}

class StagedVectors {
 public:
  StagedVectors(const Call& call, const Vectors<const float>& vectors)
      : dense_(call, dense_of(vectors), vectors.samples),
        sparse_(call, sparse_of(vectors), vectors.samples),
        on_gpu_(vectors) {
    if (std::max(vectors.result_width(), vectors.count * vectors.dim) >= platform::kSaturated) {
      fail("dot_interaction", "on a GPU, a sample takes fewer than 2^31 values and products");
    }
    on_gpu_.dense = dense_.slice(0, vectors.samples);
    on_gpu_.sparse = sparse_.slice(0, vectors.samples);
  }

  Interaction task(std::size_t threads, std::size_t stride) const {
    return {on_gpu_, is_aligned(on_gpu_), static_cast<std::uint32_t>(threads), stride};
  }

 private:
  StagedInput<float> dense_;
  StagedInput<float> sparse_;
  Vectors<const float> on_gpu_;
};

}  // namespace

void interact(const Call& call, const Vectors<const float>& vectors, MatrixView<float> result) {
  const StagedVectors input(call, vectors);
  const StagedOutput<float> output(call, result, result.rows);
  const std::size_t tiles = divide_up(vectors.count, 4);
  const std::size_t threads = tiles * (tiles + 1) / 2;
  call.launch(vectors.samples * threads,
              MultiplyVectors{input.task(threads, output.stride()), output.slice(0)});
  output.deliver(0, result.rows);
}

void interaction_gradient(const Call& call, const Vectors<const float>& vectors,
                          MatrixView<const float> upstream, const Vectors<float>& gradients) {
  const StagedVectors input(call, vectors);
  const StagedInput<float> given(call, upstream, vectors.samples);
  const StagedOutput<float> dense(call, dense_of(gradients), vectors.samples);
  const StagedOutput<float> sparse(call, sparse_of(gradients), vectors.samples);
  const std::size_t threads = divide_up(vectors.count, 4) * divide_up(vectors.dim, 4);
  InteractionGradients task = {input.task(threads, upstream.stride),
                               given.slice(0, vectors.samples),
                               {dense.slice(0), dense.stride(), sparse.slice(0), sparse.stride(),
                                vectors.samples, vectors.count, vectors.dim}};
  task.aligned = task.aligned && is_aligned(task.gradients);
  call.launch(vectors.samples * threads, task);
  dense.deliver(0, vectors.samples);
  sparse.deliver(0, vectors.samples);
}

}  // namespace keyrow::gpu
