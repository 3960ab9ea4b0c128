// Reading rows of a dense matrix by number, and the gradient of that.
// A number outside the matrix is a std::out_of_range, after which the output is unspecified.
#pragma once

#include "keyrow/arrays.h"

namespace keyrow::cpu {

// Both matrices are counted in bytes, and `output` has no gaps.
void gather(MatrixView<const char> matrix, IntView index, MatrixView<char> output);

// Sets row r of `sums`, which has no gaps, to the sum of the rows i with index[i] = r, in that
// order.
template <class Real>
void sum_by_index(MatrixView<const Real> rows, IntView index, MatrixView<Real> sums);

}  // namespace keyrow::cpu
