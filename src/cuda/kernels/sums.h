// From ids to one segment of terms per row, and a segment's sum.
//
// The sort is stable and pieces are counted from a segment's start. So a row's sum depends only on
// the order of its ids, and not on its number or its neighbours, which differ from run to run.
#pragma once

#include "cuda/kernels/gradients.h"
#include "cuda/tasks/gradients.h"
#include "cuda/tasks/sums.h"

namespace keyrow::gpu {

KEYROW_INLINE void run(const ListGradients& task, std::size_t entry) {
  const Source& source = task.sources.of(entry);
  const auto i = static_cast<std::uint32_t>(entry - source.first);
  const RowId row = live_row(source, i);
  task.entries.labels[entry] = row != kNoRow ? source.base + row : 0;
  task.entries.order[entry] = static_cast<std::uint32_t>(entry);
  if (row == kNoRow) return;
  const std::uint32_t bag = bag_of(source.bags, i);
  float scale = source.scales != nullptr ? source.scales[bag] * source.scale : source.scale;
  if (source.weights != nullptr) scale *= source.weights[source.bags.first + i];
  task.entries.terms[entry] = {source.gradient + bag * source.stride, scale};
}

KEYROW_INLINE void run(const ListIndexed& task, std::size_t i) {
  const std::int64_t row = task.index[i];
  const bool valid = static_cast<std::size_t>(row) < task.rows;
  task.entries.labels[i] = valid ? static_cast<std::uint32_t>(row + 1) : 0;
  task.entries.order[i] = static_cast<std::uint32_t>(i);
  task.entries.terms[i] = {task.addends + i * task.stride, 1};
}

// An exponential search, since most segments are short.
KEYROW_INLINE std::uint32_t segment_end(const FindSegments& task, std::uint32_t begin) {
  const std::uint32_t* labels = task.sorted.labels;
  std::uint64_t last = begin;
  std::uint64_t reach = 1;
  for (; last + reach < task.count && labels[last + reach] == labels[begin]; reach *= 2) {
    last += reach;
  }
  while ((reach /= 2) > 0) {
    if (last + reach < task.count && labels[last + reach] == labels[begin]) last += reach;
  }
  return static_cast<std::uint32_t>(last + 1);
}

KEYROW_INLINE void run(const FindSegments& task, std::size_t thread) {
  const auto begin = static_cast<std::uint32_t>(thread);
  const std::uint32_t label = task.sorted.labels[begin];
  if (label == 0) return;
  task.terms[begin] = task.sorted.terms[task.sorted.order[begin]];
  if (begin > 0 && task.sorted.labels[begin - 1] == label) return;
  Segment segment = {label, begin, segment_end(task, begin)};
  if (const std::uint32_t end = segment.end; end - begin > kPiece) {
    const std::uint32_t count = (end - begin + kPiece - 1) / kPiece;
    const auto first =
        static_cast<std::uint32_t>(atomic(*task.pieces.size).fetch_add(count, kRelaxed));
    for (std::uint32_t p = 0, at = begin; p < count; ++p, at += kPiece) {
      task.pieces.items[first + p] = {label, at, end - at > kPiece ? at + kPiece : end};
      task.terms[task.count + first + p] = {task.piece_sums + (first + p) * task.piece_bytes, 1};
    }
    segment = {label, task.count + first, task.count + first + count};
  }
  append(task.segments, segment);
}

KEYROW_INLINE std::size_t limit(const Sums& task) { return *task.segments.size << task.shift; }

// What one lane needs to sum a segment and reach its row.
struct SegmentReader {
  KEYROW_INLINE SegmentReader(const Sums& task, const Lane& lane)
      : segment(task.segments.items[lane.item]),
        target(task.targets.of(segment.label)),
        rows(target.rows),
        row(static_cast<RowId>(segment.label - target.first)),
        terms(task.terms) {}

  template <class Real>
  KEYROW_INLINE Quad<Real> sum(std::uint32_t column) const {
    Quad<Real> total = {};
    std::uint32_t t = segment.begin;
    if (!target.aligned) {
      for (; t < segment.end; ++t) {
        const auto* values = static_cast<const Real*>(terms[t].values);
        add_scaled(total, load_within(values, column, rows.dim), terms[t].scale);
      }
    }
    for (; segment.end - t >= 4; t += 4) add<4>(total, t, column);
    for (; t < segment.end; ++t) add<1>(total, t, column);
    return total;
  }

  template <int kCount, class Real>
  KEYROW_INLINE void add(Quad<Real>& total, std::uint32_t first, std::uint32_t column) const {
    Term batch[kCount];
    Quad<Real> quads[kCount];
    KEYROW_UNROLL
    for (int t = 0; t < kCount; ++t) batch[t] = terms[first + t];
    KEYROW_UNROLL
    for (int t = 0; t < kCount; ++t)
      quads[t] = load(static_cast<const Real*>(batch[t].values) + column);
    KEYROW_UNROLL
    for (int t = 0; t < kCount; ++t) add_scaled(total, quads[t], batch[t].scale);
  }

  Segment segment;
  const Target& target;
  RowsView rows;
  RowId row;
  const Term* terms;
};

template <class Real>
KEYROW_INLINE void run(const SumPieces<Real>& task, std::size_t thread) {
  const Lane lane(thread, task.shift);
  const SegmentReader piece(task, lane);
  auto* sums = reinterpret_cast<Real*>(task.piece_sums + lane.item * task.piece_bytes);
  for (std::uint32_t column = lane.column; column < piece.rows.pitch; column += lane.step) {
    store(sums + column, piece.sum<Real>(column));
  }
}

template <class Real>
KEYROW_INLINE void run(const WriteSums<Real>& task, std::size_t thread) {
  const Lane lane(thread, task.shift);
  const SegmentReader reader(task, lane);
  const std::uint32_t dim = reader.rows.dim;
  Real* row = task.result + std::size_t{reader.row - 1} * dim;
  for (std::uint32_t column = lane.column; column < dim; column += lane.step) {
    const Quad<Real> sum = reader.sum<Real>(column);
    reader.target.aligned ? store(row + column, sum) : store_within(row, column, dim, sum);
  }
}

}  // namespace keyrow::gpu
