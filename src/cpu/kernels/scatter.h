// An output's gradient to the rows that made it, in the order of the bags.
#pragma once

#include "cpu/kernels/lanes.h"

namespace keyrow::cpu::KEYROW_ISA {

inline void scatter(const ScatterTask& shared) {
  const ScatterTask task = shared;
  const std::size_t bytes = task.dim * sizeof(float);
  const std::size_t fetched = lesser(bytes, 512);
  const std::size_t ahead = lesser(kLookAhead / 2, 1 + 2048 / fetched);
  for (std::size_t bag = 0, i = 0; bag < task.bags; ++bag) {
    prefetch(task.gradient + lesser(bag + ahead, task.bags - 1) * task.stride, fetched,
             is_ragged(bytes));
    const float* gradient = task.gradient + bag * task.stride;
    const float scale = task.scales != nullptr ? task.scales[bag] : 1.0F;
    for (const std::size_t end = task.offsets != nullptr ? task.offsets[bag + 1] : bag + 1; i < end;
         ++i) {
      prefetch<true>(task.sums + task.ids[i + ahead] * task.dim, fetched, false);
      if (task.ids[i] == kNoRow) continue;
      float* sum = task.sums + task.ids[i] * task.dim;
      const float factor = task.weights != nullptr ? scale * task.weights[i] : scale;
      for_columns(task.dim, [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
        using F = typename L::F;
        store(sum + column, load<F>(sum + column) + load<F>(gradient + column) * factor);
      });
    }
  }
}

}  // namespace keyrow::cpu::KEYROW_ISA
