// Sums each row's gradient from its sorted entries.
#pragma once

#include "cpu/kernels/lanes.h"

namespace keyrow::cpu::KEYROW_ISA {

template <class S, bool kListed>
[[gnu::noinline]] void sum_strip(const SumTask& shared, std::size_t column) {
  using L = typename S::L;
  using F = typename L::F;
  const SumTask task = shared;
  const auto term = [&](std::size_t i) KEYROW_INLINE_LAMBDA {
    const auto t = static_cast<std::uint32_t>(task.entries[i]);
    if constexpr (kListed) return task.terms.list[t];
    return Term{task.terms.first + t * task.terms.stride, task.terms.scale};
  };
  const bool ragged = kListed || task.terms.stride % 16 != 0 ||
                      reinterpret_cast<std::uintptr_t>(task.terms.first + column) % kCacheLine != 0;

  std::size_t i = task.bounds[0];
  for (std::size_t s = 0; s < task.count; ++s) {
    F sums[S::kVectors] = {};
    const std::size_t end = task.bounds[s + 1];
    do {
      prefetch(term(i + S::kAhead / 2).gradient + column, S::kWidth * sizeof(float), ragged);
      const Term addend = term(i);
      for (int v = 0; v < S::kVectors; ++v) {
        sums[v] += load<F>(addend.gradient + column + v * L::kCount) * addend.scale;
      }
    } while (++i < end);
    float* to = task.sums + s * task.dim + column;
    for (int v = 0; v < S::kVectors; ++v) store(to + v * L::kCount, sums[v]);
  }
}

inline void sum(const SumTask& task) {
  for_strips(task.dim, [&]<class S>(S, std::size_t column) {
    (task.terms.list != nullptr ? sum_strip<S, true> : sum_strip<S, false>)(task, column);
  });
}

}  // namespace keyrow::cpu::KEYROW_ISA
