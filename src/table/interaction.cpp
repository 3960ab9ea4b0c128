#include "keyrow/frontend/interaction.h"

#include "base/shapes.h"
#include "table/device.h"

namespace keyrow {
namespace {

constexpr const char* kInteraction = "dot_interaction";

template <class Float>
Vectors<Float> vectors_of(MatrixView<Float> dense, MatrixView<Float> sparse) {
  if (dense.columns == 0 || sparse.columns % dense.columns != 0) {
    fail(kInteraction, "the ", sparse.columns, " columns of sparse are not vectors of ",
         dense.columns);
  }
  check_shape(kInteraction, "sparse", sparse, dense.rows, sparse.columns);
  return {.dense = dense.data,
          .dense_stride = dense.stride,
          .sparse = sparse.data,
          .sparse_stride = sparse.stride,
          .samples = dense.rows,
          .count = 1 + sparse.columns / dense.columns,
          .dim = dense.columns};
}

}  // namespace

void interact(Device device, MatrixView<const float> dense, MatrixView<const float> sparse,
              MatrixView<float> result) {
  const Vectors<const float> vectors = vectors_of(dense, sparse);
  check_shape(kInteraction, "the result", result, dense.rows, vectors.result_width());
  if (dense.rows > 0) backend_of(device).interact(vectors, result);
}

void interaction_gradient(Device device, MatrixView<const float> dense,
                          MatrixView<const float> sparse, MatrixView<const float> upstream,
                          MatrixView<float> to_dense, MatrixView<float> to_sparse) {
  const Vectors<const float> vectors = vectors_of(dense, sparse);
  check_shape(kInteraction, "the gradient", upstream, dense.rows, vectors.result_width());
  check_shape(kInteraction, "the gradient of dense", to_dense, dense.rows, dense.columns);
  check_shape(kInteraction, "the gradient of sparse", to_sparse, dense.rows, sparse.columns);
  if (dense.rows == 0) return;
  backend_of(device).interaction_gradient(vectors, upstream, vectors_of(to_dense, to_sparse));
}

}  // namespace keyrow
