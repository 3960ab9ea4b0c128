// An output's gradient to the rows that made it, in the order of the bags.
#pragma once

#include "cpu/kernels/lanes.h"

namespace keyrow::cpu::KEYROW_ISA {

template <class S, bool kPlain>
[[gnu::noinline]] void scatter_strip(const ScatterTask& shared, std::size_t column) {
  using L = typename S::L;
  using F = typename L::F;
  const ScatterTask task = shared;
  const float* gradient = task.gradient + column;
  float* const sums = task.sums + column;
  const bool ragged =
      task.stride % 16 != 0 || reinterpret_cast<std::uintptr_t>(gradient) % kCacheLine != 0;
  const std::size_t ahead = S::kAhead / 2 * task.stride * sizeof(float);
  for (std::size_t bag = 0, i = 0; bag < task.bags; ++bag, gradient += task.stride) {
    prefetch_past(gradient, ahead, S::kWidth * sizeof(float), ragged);
    F values[S::kVectors];
    for (int v = 0; v < S::kVectors; ++v) values[v] = load<F>(gradient + v * L::kCount);
    const auto add = [&](std::size_t at, float factor) KEYROW_INLINE_LAMBDA {
      if (task.ids[at] == kNoRow) return;
      float* sum = sums + task.ids[at] * task.dim;
      for (int v = 0; v < S::kVectors; ++v) {
        store(sum + v * L::kCount, load<F>(sum + v * L::kCount) + values[v] * factor);
      }
    };
    if constexpr (kPlain) {
      add(bag, task.scale);
      continue;
    }
    const float scale = task.scales != nullptr ? task.scales[bag] * task.scale : task.scale;
    for (const std::size_t end = task.offsets != nullptr ? task.offsets[bag + 1] : bag + 1; i < end;
         ++i) {
      prefetch<true>(sums + task.ids[i + S::kAhead / 2] * task.dim, S::kWidth * sizeof(float),
                     false);
      add(i, task.weights != nullptr ? scale * task.weights[i] : scale);
    }
  }
}

// Unlike for_strips, this must cover each column once.
template <int kWidth = 8 * kLanes>
void scatter_from(const ScatterTask& task, std::size_t column) {
  const bool plain = task.offsets == nullptr && task.weights == nullptr && task.scales == nullptr;
  for (; column + kWidth <= task.dim; column += kWidth) {
    (plain ? scatter_strip<Strip<kWidth>, true> : scatter_strip<Strip<kWidth>, false>)(task,
                                                                                       column);
  }
  if constexpr (kWidth > 1) scatter_from<kWidth / 2>(task, column);
}

inline void scatter(const ScatterTask& task) { scatter_from(task, 0); }

}  // namespace keyrow::cpu::KEYROW_ISA
