// A GPU's side of keyrow/frontend/gather.h.
#pragma once

#include "cuda/call.h"

namespace keyrow::gpu {

void gather(const Call& call, MatrixView<const char> matrix, IntView index,
            MatrixView<char> output);

template <class Real>
void sum_by_index(const Call& call, MatrixView<const Real> rows, IntView index,
                  MatrixView<Real> sums);

// With all arrays on the GPU. Without an index, it copies the first `count` rows.
void copy_rows(const Call& call, MatrixView<const char> matrix, Ints index, std::size_t count,
               char* output);

}  // namespace keyrow::gpu
