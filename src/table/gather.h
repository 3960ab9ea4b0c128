// Reading rows of a dense matrix by number, and the gradient of that.
//
// A number outside the matrix is a std::out_of_range, after which the output is unspecified. A GPU
// may report it later, as it does bad offsets.
#pragma once

#include "keyrow/arrays.h"
#include "keyrow/device.h"

namespace keyrow {

// Both matrices are counted in bytes, and `output` has no gaps.
void gather(Device device, MatrixView<const char> matrix, IntView index, MatrixView<char> output);

// Sets row r of `sums`, which has no gaps, to the sum of the rows i with index[i] = r, in a fixed
// order.
template <class Real>
void sum_by_index(Device device, MatrixView<const Real> rows, IntView index, MatrixView<Real> sums);

}  // namespace keyrow
