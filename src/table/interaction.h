// DLRM's dot interaction, and its gradient.
//
// A sample's result is its dense vector, followed by the products of all its vectors with each
// other: the strict lower triangle, row by row. Every sum is made in the order of its terms, so all
// devices and instruction sets give the same bits.
#pragma once

#include "keyrow/arrays.h"
#include "keyrow/device.h"

namespace keyrow {

// A row of `sparse` is any number of vectors as long as a row of `dense`.
void interact(Device device, MatrixView<const float> dense, MatrixView<const float> sparse,
              MatrixView<float> result);

void interaction_gradient(Device device, MatrixView<const float> dense,
                          MatrixView<const float> sparse, MatrixView<const float> upstream,
                          MatrixView<float> to_dense, MatrixView<float> to_sparse);

}  // namespace keyrow
