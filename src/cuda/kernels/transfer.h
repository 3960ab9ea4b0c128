// Moving plain memory.
#pragma once

#include "cuda/kernels/atomics.h"
#include "cuda/kernels/quads.h"
#include "cuda/tasks/transfer.h"

namespace keyrow::gpu {

// The words are read later as whatever they stand for.
using AnyWord [[gnu::may_alias]] = std::uint64_t;

KEYROW_INLINE void run(const WriteWords& task, std::size_t i) {
  reinterpret_cast<AnyWord*>(task.to)[i] = task.words[i];
}

KEYROW_INLINE void run(const FillFloats& task, std::size_t i) { task.values[i] = task.value; }

// A thread's rows lie as far apart as there are items, so that a warp writes adjacent memory.
template <class Unit>
KEYROW_INLINE void run(const GatherRows<Unit>& task, std::size_t thread) {
  const std::size_t item = thread >> task.shift;
  const std::size_t lane = thread - (item << task.shift);
  const std::size_t items = (task.count + kGatherRun - 1) / kGatherRun;
  std::size_t rows[kGatherRun];
  KEYROW_UNROLL
  for (int r = 0; r < kGatherRun; ++r) {
    const std::size_t i = item + r * items;
    rows[r] = i >= task.count ? task.rows : task.index.data != nullptr ? task.index[i] : i;
  }
  for (std::size_t at = lane * sizeof(Unit); at < task.row_bytes;
       at += sizeof(Unit) << task.shift) {
    Unit units[kGatherRun] = {};
    KEYROW_UNROLL
    for (int r = 0; r < kGatherRun; ++r) {
      if (rows[r] >= task.rows) continue;
      units[r] = *reinterpret_cast<const Unit*>(task.matrix + rows[r] * task.stride + at);
    }
    KEYROW_UNROLL
    for (int r = 0; r < kGatherRun; ++r) {
      const std::size_t i = item + r * items;
      if (i < task.count)
        *reinterpret_cast<Unit*>(task.output + i * task.row_bytes + at) = units[r];
    }
  }
  KEYROW_UNROLL
  for (int r = 0; r < kGatherRun; ++r) {
    const std::size_t i = item + r * items;
    if (lane == 0 && i < task.count && rows[r] >= task.rows) {
      post_bad_index(task.faults, i, static_cast<std::int64_t>(rows[r]), task.rows);
    }
  }
}

}  // namespace keyrow::gpu
