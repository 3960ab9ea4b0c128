// Reads one part of a tensor where it lies, in place of a split that would copy it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernel.h"
#include "keyrow/arrays.h"

namespace keyrow::tensorflow {

// `split` is an axis and then the size of each part along it, of which one may be -1 for the rest.
// Returns the part as rows of `dim` values. If those are not evenly spaced in `whole`, they are
// copied into `spare`.
MatrixView<const float> split_part(const Input<float>& whole, std::span<const std::int64_t> split,
                                   std::int64_t part, std::size_t dim, std::vector<float>& spare);

}  // namespace keyrow::tensorflow
