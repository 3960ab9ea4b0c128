// DLRM's dot interaction, and its gradient.
//
// A sample's result is its dense vector, followed by the products of all pairs of its vectors: the
// strict lower triangle, row by row. Every sum is made in the order of its terms, so all devices
// and instruction sets give the same bits.
#pragma once

#include "keyrow/arrays.h"
#include "keyrow/device.h"

namespace keyrow {

// Each matrix has a row for each sample. `dense` has one vector of d columns, and `sparse` has n of
// them side by side. `result` has d + n * (n + 1) / 2 columns.
void interact(Device device, MatrixView<const float> dense, MatrixView<const float> sparse,
              MatrixView<float> result);

// From `upstream`, the gradient of the result, to those of the two inputs.
void interaction_gradient(Device device, MatrixView<const float> dense,
                          MatrixView<const float> sparse, MatrixView<const float> upstream,
                          MatrixView<float> to_dense, MatrixView<float> to_sparse);

}  // namespace keyrow
