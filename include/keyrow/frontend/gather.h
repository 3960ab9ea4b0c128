// Reading rows of a dense matrix by index, and the gradient of that.
//
// An index outside the matrix is a std::out_of_range, after which the output is unspecified. A GPU
// may report it later; see synchronize(). Arrays may lie where those of a table on `device` may.
#pragma once

#include "keyrow/arrays.h"
#include "keyrow/device.h"

namespace keyrow {

// Copies row index[i] of `matrix` to row i of `output`, which must be contiguous. Columns and
// strides are in bytes, so the elements may have any type.
void gather(Device device, MatrixView<const char> matrix, IntView index, MatrixView<char> output);

// Sets row r of `sums`, which must be contiguous, to the sum of the rows i with index[i] = r. The
// order of the additions is fixed. Real is float or double.
template <class Real>
void sum_by_index(Device device, MatrixView<const Real> rows, IntView index, MatrixView<Real> sums);

}  // namespace keyrow
