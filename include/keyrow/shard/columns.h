// The output of a table-wise lookup, in which each rank pools the features of its tables.
//
// A rank's block is a matrix of only the columns that it pooled. The blocks lie end to end, by
// rank. All arrays are in host memory.
#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "keyrow/arrays.h"

namespace keyrow::shard {

// A rank, and how many of the output's next columns come from it.
using ColumnRun = std::pair<std::size_t, std::size_t>;

// From the blocks to the output, whose columns `runs` describes from left to right.
void join_columns(std::span<const ColumnRun> runs, std::span<const float> blocks,
                  MatrixView<float> output);
// The reverse, for the output's gradient.
void split_columns(std::span<const ColumnRun> runs, MatrixView<const float> output,
                   std::span<float> blocks);

}  // namespace keyrow::shard
