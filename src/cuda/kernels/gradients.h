// From an output's gradient back to the ids that made it, and the gradient of their weights.
#pragma once

#include "cuda/kernels/quads.h"
#include "cuda/kernels/set.h"
#include "cuda/tasks/gradients.h"

namespace keyrow::gpu {

// The row of a source's id `i`, unless it has gone since the lookup.
KEYROW_INLINE RowId live_row(const Source& source, std::size_t i) {
  const RowId row = source.ids[i];
  return source.members == nullptr || has_stayed(source.members[row], source.epoch) ? row : kNoRow;
}

// Only for an id that has a row: the offsets are then known to be good.
KEYROW_INLINE std::uint32_t bag_of(const Bags& bags, std::uint32_t i) {
  if (bags.one_each()) return i;
  if (bags.offsets == nullptr) return i / bags.length;
  std::uint32_t low = 0;
  for (std::uint32_t size = bags.count; size > 1; size -= size / 2) {
    if (bags.offsets[low + size / 2] <= bags.first + i) low += size / 2;
  }
  return low;
}

struct Dot {
  bool live;
  std::uint32_t bag;
};

KEYROW_INLINE Dot carry_of(const AddWeightGradients& /*task*/) { return {}; }

KEYROW_INLINE float partial_sum(const AddWeightGradients& task, const Lane& lane, Dot& dot) {
  const Source& source = task.source;
  const RowId row = live_row(source, lane.item);
  if (row == kNoRow) return 0;
  dot = {true, bag_of(source.bags, static_cast<std::uint32_t>(lane.item))};
  const float* gradient = source.gradient + dot.bag * source.stride;
  float sum = 0;
  for (std::uint32_t column = lane.column; column < task.rows.pitch; column += lane.step) {
    const Quad<float> values = read(task.rows, row, column);
    const Quad<float> upstream = load_within(gradient, column, task.rows.dim);
    KEYROW_UNROLL
    for (std::uint32_t c = 0; c < 4; ++c) {
      if (column + c < task.rows.dim) sum += values.at[c] * upstream.at[c];
    }
  }
  return sum;
}

KEYROW_INLINE void finish(const AddWeightGradients& task, const Lane& lane, const Dot& dot,
                          float total) {
  if (!dot.live || lane.column != 0) return;
  const float scale = task.source.scales != nullptr ? task.source.scales[dot.bag] : 1;
  task.result[task.source.bags.first + lane.item] += scale * total;
}

}  // namespace keyrow::gpu
