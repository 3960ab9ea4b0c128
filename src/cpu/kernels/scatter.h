// Adds an output's gradient to the sums of the rows that made it, in the order of the bags.
#pragma once

#include "cpu/kernels/lanes.h"

namespace keyrow::cpu::KEYROW_ISA {

template <class S, bool kPlain>
[[gnu::noinline]] RowId scatter_strip(const ScatterTask& shared, std::size_t column) {
  using L = typename S::L;
  using F = typename L::F;
  const ScatterTask task = shared;
  const float* gradient = task.gradient + column;
  float* const sums = task.sums + column;
  const bool ragged =
      task.stride % 16 != 0 || reinterpret_cast<std::uintptr_t>(gradient) % kCacheLine != 0;
  const std::size_t ahead = S::kAhead / 2 * task.stride * sizeof(float);
  alignas(kCacheLine) static constexpr float kZeros[S::kWidth] = {};
  RowId started = task.started;
  for (std::size_t bag = 0, i = 0; bag < task.bags; ++bag, gradient += task.stride) {
    prefetch_past(gradient, ahead, S::kWidth * sizeof(float), ragged);
    F values[S::kVectors];
    for (int v = 0; v < S::kVectors; ++v) values[v] = load<F>(gradient + v * L::kCount);
    const auto add = [&](std::size_t at, float factor) KEYROW_INLINE_LAMBDA {
      const RowId id = task.ids[at];
      if (id == kNoRow) return;
      float* sum = sums + id * task.dim;
      // Whether an id is new cannot be predicted, so this must not become a branch.
      const float* const sources[] = {sum, kZeros};
      const float* before = sources[id > started ? 1 : 0];
      started = id > started ? id : started;
      for (int v = 0; v < S::kVectors; ++v) {
        store(sum + v * L::kCount, load<F>(before + v * L::kCount) + values[v] * factor);
      }
    };
    if constexpr (kPlain) {
      add(bag, task.scale);
      continue;
    }
    const float scale = task.scales != nullptr ? task.scales[bag] * task.scale : task.scale;
    for (const std::size_t end = task.offsets != nullptr ? task.offsets[bag + 1] : bag + 1; i < end;
         ++i) {
      prefetch(sums + task.ids[i + S::kAhead / 2] * task.dim, S::kWidth * sizeof(float), false);
      add(i, task.weights != nullptr ? scale * task.weights[i] : scale);
    }
  }
  return started;
}

// Unlike for_strips, this must cover each column once.
template <int kWidth = 8 * kLanes>
RowId scatter_from(const ScatterTask& task, std::size_t column, RowId started) {
  const bool plain = task.offsets == nullptr && task.weights == nullptr && task.scales == nullptr;
  const auto strip =
      plain ? scatter_strip<Strip<kWidth>, true> : scatter_strip<Strip<kWidth>, false>;
  for (; column + kWidth <= task.dim; column += kWidth) started = strip(task, column);
  if constexpr (kWidth > 1) return scatter_from<kWidth / 2>(task, column, started);
  return started;
}

inline RowId scatter(const ScatterTask& task) { return scatter_from(task, 0, task.started); }

}  // namespace keyrow::cpu::KEYROW_ISA
