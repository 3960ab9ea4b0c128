// Pads sequences of tokens to one width.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "keyrow/arrays.h"

namespace keyrow::data {

// Sequence i is values[ends[i - 1]] up to values[ends[i]]. Row r of the output gets sequence
// r % ends.size().
void pad(std::span<const std::int64_t> values, std::span<const std::int64_t> ends,
         std::int64_t filler, bool on_the_left, MatrixView<std::int64_t> output);

}  // namespace keyrow::data
