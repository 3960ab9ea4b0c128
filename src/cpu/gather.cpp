#include "cpu/gather.h"

#include <algorithm>
#include <array>

#include "backend/faults.h"
#include "base/parallel.h"
#include "cpu/kernels.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t kByteGrain = 1 << 16;

[[noreturn]] void out_of_range(IntView index, std::size_t position, std::size_t rows) {
  report_bad_index(index[position], position, rows);
}

// Adds up the rows whose numbers lie in [first, last).
template <class Real, class Index>
void add_rows(MatrixView<const Real> rows, const Index* index, MatrixView<Real> sums,
              std::size_t first, std::size_t last) {
  constexpr std::size_t kAhead = 16;
  const std::size_t columns = sums.columns;
  const std::size_t fetched = std::min(columns, 512 / sizeof(Real));
  std::array<std::pair<std::size_t, std::size_t>, 1024> moves;
  for (std::size_t at = 0; at < rows.rows; at += moves.size()) {
    std::size_t count = 0;
    for (std::size_t i = at; i < std::min(at + moves.size(), rows.rows); ++i) {
      const auto row = static_cast<std::size_t>(index[i]);
      if (row >= sums.rows) out_of_range(IntView(index, rows.rows), i, sums.rows);
      moves[count] = {i * rows.stride, row * columns};
      count += row - first < last - first ? 1 : 0;
    }
    for (std::size_t m = 0; m < count; ++m) {
      const auto [coming_from, coming_to] = moves[std::min(m + kAhead, count - 1)];
      for (std::size_t c = 0; c < fetched; c += kCacheLine / sizeof(Real)) {
        prefetch_line(rows.data + coming_from + c);
        prefetch_line(sums.data + coming_to + c);
      }
      const Real* __restrict from = rows.data + moves[m].first;
      Real* __restrict to = sums.data + moves[m].second;
      for (std::size_t c = 0; c < columns; ++c) to[c] += from[c];
    }
  }
}

}  // namespace

void gather(MatrixView<const char> matrix, IntView index, MatrixView<char> output) {
  if (matrix.columns == 0) {
    for (std::size_t i = 0; i < index.size(); ++i) {
      if (static_cast<std::size_t>(index[i]) >= matrix.rows) out_of_range(index, i, matrix.rows);
    }
    return;
  }
  const std::size_t grain = kByteGrain / std::max(matrix.columns, kCacheLine);
  parallel_ranges(index.size(), grain, [&](std::size_t begin, std::size_t end) {
    const std::size_t stop = index.visit([&](const auto* numbers) {
      return kernels().gather({.matrix = matrix.data,
                               .rows = matrix.rows,
                               .row_bytes = matrix.columns,
                               .stride = matrix.stride,
                               .index = numbers,
                               .wide_index = sizeof *numbers == 8,
                               .begin = begin,
                               .end = end,
                               .output = output.data,
                               .streaming = output.rows * output.columns >= kStreamingBytes});
    });
    if (stop < end) out_of_range(index, stop, matrix.rows);
  });
}

template <class Real>
void sum_by_index(MatrixView<const Real> rows, IntView index, MatrixView<Real> sums) {
  const std::size_t row_bytes = sums.columns * sizeof(Real);
  if (row_bytes == 0) return;
  // Each thread owns a run of the result's rows.
  const int threads = threads_for((rows.rows + sums.rows) * row_bytes, kByteGrain);
  parallel_for(threads, threads, [&](std::size_t part, int /*worker*/) {
    const std::size_t first = sums.rows * part / threads;
    const std::size_t last = sums.rows * (part + 1) / threads;
    Real* slice = sums.data + first * sums.columns;
    if ((last - first) * row_bytes >= 4 * kStreamingBytes) {
      kernels().clear(reinterpret_cast<char*>(slice), (last - first) * row_bytes);
    } else {
      std::fill_n(slice, (last - first) * sums.columns, Real{0});
    }
    index.visit([&](const auto* numbers) { add_rows(rows, numbers, sums, first, last); });
  });
}

template void sum_by_index(MatrixView<const float>, IntView, MatrixView<float>);
template void sum_by_index(MatrixView<const double>, IntView, MatrixView<double>);

}  // namespace keyrow::cpu
