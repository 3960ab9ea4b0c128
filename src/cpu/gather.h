// The CPU's side of keyrow/frontend/gather.h. Sums are taken in the order of the index.
#pragma once

#include "keyrow/arrays.h"

namespace keyrow::cpu {

void gather(MatrixView<const char> matrix, IntView index, MatrixView<char> output);

template <class Real>
void sum_by_index(MatrixView<const Real> rows, IntView index, MatrixView<Real> sums);

}  // namespace keyrow::cpu
