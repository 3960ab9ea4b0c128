// Pools rows into the output.
#pragma once

#include "cpu/kernels/formats.h"

namespace keyrow::cpu::KEYROW_ISA {

template <class Format, class S>
class PoolStrip {
  using L = typename S::L;
  using F = typename L::F;
  using Element = typename Format::Element;

 public:
  KEYROW_INLINE PoolStrip(const PoolTask& task, std::size_t column)
      : first_(static_cast<const Element*>(task.rows.values) + column),
        dim_(task.rows.dim),
        ids_(task.ids),
        output_(task.output + column),
        stride_(task.stride),
        ragged_(is_ragged(dim_ * sizeof(Element))),
        streaming_(task.streaming && S::kWidth % 16 == 0 && dim_ % 16 == 0 && stride_ % 16 == 0 &&
                   reinterpret_cast<std::uintptr_t>(output_) % kCacheLine == 0) {}

  KEYROW_INLINE void copy_rows(std::size_t begin, std::size_t end) const {
    for (std::size_t i = begin; i < end; ++i) {
      const Element* row = visit(i);
      F values[S::kVectors];
      for (int v = 0; v < S::kVectors; ++v)
        values[v] = Format::template read<L>(row + v * L::kCount);
      emit(i, values);
    }
  }

  template <bool kWeighted>
  KEYROW_INLINE void sum_bags(const PoolTask task) const {
    std::size_t i = task.offsets != nullptr ? task.offsets[task.begin] : task.begin;
    for (std::size_t bag = task.begin; bag < task.end; ++bag) {
      F sums[S::kVectors] = {};
      const std::size_t end = task.offsets != nullptr ? task.offsets[bag + 1] : bag + 1;
      for (; i < end; ++i) {
        const Element* row = visit(i);
        // A masked id may carry an infinite weight, and must still add nothing.
        const float weight = kWeighted && ids_[i] != kNoRow ? task.weights[i] : 0;
        for (int v = 0; v < S::kVectors; ++v) {
          const F value = Format::template read<L>(row + v * L::kCount);
          sums[v] += kWeighted ? value * weight : value;
        }
      }
      if (task.scales != nullptr) {
        for (int v = 0; v < S::kVectors; ++v) sums[v] *= task.scales[bag];
      }
      emit(bag, sums);
    }
  }

  KEYROW_INLINE void warm_up(std::size_t first) const {
    for (std::size_t i = 0; i < S::kAhead; ++i) fetch(first + i);
  }

 private:
  KEYROW_INLINE void fetch(std::size_t i) const {
    prefetch(first_ + ids_[i] * dim_, S::kWidth * sizeof(Element), ragged_);
  }
  KEYROW_INLINE const Element* visit(std::size_t i) const {
    fetch(i + S::kAhead);
    return first_ + ids_[i] * dim_;
  }
  KEYROW_INLINE void emit(std::size_t bag, const F* values) const {
    float* to = output_ + bag * stride_;
    if (streaming_) {
      for (int v = 0; v < S::kVectors; ++v) L::stream(to + v * L::kCount, values[v]);
    } else {
      for (int v = 0; v < S::kVectors; ++v) store(to + v * L::kCount, values[v]);
    }
  }

  const Element* first_;
  std::size_t dim_;
  const RowId* ids_;
  float* output_;
  std::size_t stride_;
  bool ragged_;
  bool streaming_;
};

template <class Format, class S>
[[gnu::noinline]] void pool_strip(const PoolTask& task, std::size_t column, bool is_first) {
  const PoolStrip<Format, S> strip(task, column);
  if (is_first) strip.warm_up(task.offsets != nullptr ? task.offsets[task.begin] : task.begin);
  if (task.weights != nullptr) {
    strip.template sum_bags<true>(task);
  } else if (task.offsets != nullptr) {
    strip.template sum_bags<false>(task);
  } else {
    strip.copy_rows(task.begin, task.end);  // The mean of one row is that row.
  }
}

template <class Format>
void pool_as(const PoolTask& task) {
  // A row of several strips is read in several passes. Keep those close together.
  const std::size_t dim = task.rows.dim;
  const bool one_pass = dim <= 8 * kLanes && (dim & (dim - 1)) == 0;
  const std::size_t block = one_pass ? task.end : task.offsets != nullptr ? 8 : 32;
  PoolTask part = task;
  for (; part.begin < task.end; part.begin = part.end) {
    part.end = lesser(part.begin + block, task.end);
    for_strips(dim, [&]<class S>(S, std::size_t column) {
      pool_strip<Format, S>(part, column, part.begin == task.begin);
    });
  }
}

inline void pool(const PoolTask& task) {
  with_format(task.rows.dtype, [&]<class Format>(Format) { pool_as<Format>(task); });
  if (task.streaming) finish_streaming();
}

}  // namespace keyrow::cpu::KEYROW_ISA
