// Pooled vectors between their places in an output and the ranks' blocks, in host memory.
//
// A rank's block is a matrix of its own columns alone. The blocks lie end to end, by rank.
#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "keyrow/arrays.h"

namespace keyrow::shard {

// A rank, and how many of the output's next columns come from it.
using ColumnRun = std::pair<std::size_t, std::size_t>;

void join_columns(std::span<const ColumnRun> runs, std::span<const float> blocks,
                  MatrixView<float> output);
void part_columns(std::span<const ColumnRun> runs, MatrixView<const float> output,
                  std::span<float> blocks);

}  // namespace keyrow::shard
