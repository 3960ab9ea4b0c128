#include "keyrow/shard/columns.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/parallel.h"
#include "base/shapes.h"

namespace keyrow::shard {
namespace {

// Calls copy(place in the output, place in the blocks, width), in the order of the output.
template <class T, class Copy>
void for_column_runs(std::span<const ColumnRun> runs, MatrixView<T> output, std::size_t floats,
                     const Copy& copy) {
  std::vector<std::size_t> widths(runs.empty() ? 0 : std::ranges::max(runs).first + 1);
  for (const auto& [rank, width] : runs) widths[rank] += width;
  check_shape("lookup", "the output", output, output.rows,
              std::reduce(widths.begin(), widths.end()));
  if (floats != output.rows * output.columns) fail("lookup", "the blocks do not fit the output");

  const std::size_t grain = divide_up(1 << 16, output.columns + 1);
  parallel_ranges(output.rows, grain, [&](std::size_t begin, std::size_t end) {
    std::vector<std::size_t> places(widths.size());
    for (std::size_t rank = 0, start = 0; rank < widths.size(); ++rank) {
      places[rank] = start + begin * widths[rank];
      start += output.rows * widths[rank];
    }
    for (std::size_t row = begin; row < end; ++row) {
      T* columns = output.data + row * output.stride;
      for (const auto& [rank, width] : runs) {
        copy(columns, places[rank], width);
        columns += width;
        places[rank] += width;
      }
    }
  });
}

}  // namespace

void join_columns(std::span<const ColumnRun> runs, std::span<const float> blocks,
                  MatrixView<float> output) {
  for_column_runs(runs, output, blocks.size(), [&](float* to, std::size_t from, std::size_t width) {
    std::copy_n(blocks.data() + from, width, to);
  });
}

void split_columns(std::span<const ColumnRun> runs, MatrixView<const float> output,
                   std::span<float> blocks) {
  for_column_runs(runs, output, blocks.size(),
                  [&](const float* from, std::size_t to, std::size_t width) {
                    std::copy_n(from, width, blocks.data() + to);
                  });
}

}  // namespace keyrow::shard
