// The arrays of a dot interaction; see keyrow/frontend/interaction.h.
#pragma once

#include <cstddef>

#include "base/inline.h"

namespace keyrow {

// Each sample has `count` vectors of `dim`: one in `dense`, and the others side by side in
// `sparse`. Strides are between samples.
template <class Float>
struct Vectors {
  Float* dense;
  std::size_t dense_stride;
  Float* sparse;
  std::size_t sparse_stride;
  std::size_t samples;
  std::size_t count;
  std::size_t dim;

  KEYROW_INLINE Float* at(std::size_t sample, std::size_t vector) const {
    return vector == 0 ? dense + sample * dense_stride
                       : sparse + sample * sparse_stride + (vector - 1) * dim;
  }

  // The column of the result that holds the product of vectors i and j, for j < i.
  KEYROW_INLINE std::size_t column_of(std::size_t i, std::size_t j) const {
    return dim + i * (i - 1) / 2 + j;
  }
  KEYROW_INLINE std::size_t result_width() const { return column_of(count, 0); }
};

}  // namespace keyrow
