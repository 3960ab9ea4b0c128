// A sample's vectors to their products with each other, and back. Both are small matrix products
// within the first-level cache, made several rows at a time so that their sums overlap.
#pragma once

#include "cpu/kernels/lanes.h"

namespace keyrow::cpu::KEYROW_ISA {

constexpr std::size_t kRowsAtOnce = 4;

KEYROW_INLINE void copy_floats(float* to, const float* from, std::size_t count) {
  for_columns(count, [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
    store(to + column, load<typename L::F>(from + column));
  });
}

// The numbers of kRowsAtOnce vectors from `first` on, clamped to the last vector.
struct RowBlock {
  KEYROW_INLINE RowBlock(std::size_t first, std::size_t count) {
    for (std::size_t r = 0; r < kRowsAtOnce; ++r) at[r] = lesser(first + r, count - 1);
  }

  std::size_t at[kRowsAtOnce];
};

KEYROW_INLINE void fill_columns(const InteractionTask& task, std::size_t sample) {
  using F = Lanes<4>::F;
  const Vectors<const float>& vectors = task.vectors;
  for (std::size_t j = 0; j + 1 < vectors.count; j += 4) {
    const RowBlock block(j, vectors.count);
    const float* from[4];
    for (int r = 0; r < 4; ++r) from[r] = vectors.at(sample, block.at[r]);
    std::size_t d = 0;
    for (; d + 4 <= vectors.dim; d += 4) {
      F quads[4];
      for (int r = 0; r < 4; ++r) quads[r] = load<F>(from[r] + d);
      for (int round = 0; round < 2; ++round) {  // Two interleavings transpose them.
        const F mixed[4] = {__builtin_shufflevector(quads[0], quads[2], 0, 4, 1, 5),
                            __builtin_shufflevector(quads[0], quads[2], 2, 6, 3, 7),
                            __builtin_shufflevector(quads[1], quads[3], 0, 4, 1, 5),
                            __builtin_shufflevector(quads[1], quads[3], 2, 6, 3, 7)};
        for (int r = 0; r < 4; ++r) quads[r] = mixed[r];
      }
      for (int r = 0; r < 4; ++r) store(task.columns + (d + r) * task.side + j, quads[r]);
    }
    for (; d < vectors.dim; ++d) {
      for (int r = 0; r < 4; ++r) task.columns[d * task.side + j + r] = from[r][d];
    }
  }
}

// Computes the products below the diagonal of `task.square`, in whole SIMD vectors.
KEYROW_INLINE void multiply_vectors(const InteractionTask& task, std::size_t sample) {
  using F = Lanes<kLanes>::F;
  const Vectors<const float>& vectors = task.vectors;
  fill_columns(task, sample);
  for (std::size_t i = 1; i < vectors.count; i += kRowsAtOnce) {
    const RowBlock rows(i, vectors.count);
    const float* factors[kRowsAtOnce];
    for (std::size_t r = 0; r < kRowsAtOnce; ++r) factors[r] = vectors.at(sample, rows.at[r]);
    for (std::size_t j = 0; j < rows.at[kRowsAtOnce - 1]; j += kLanes) {
      F sums[kRowsAtOnce] = {};
      for (std::size_t d = 0; d < vectors.dim; ++d) {
        const F others = load<F>(task.columns + d * task.side + j);
        for (std::size_t r = 0; r < kRowsAtOnce; ++r) sums[r] += others * factors[r][d];
      }
      for (std::size_t r = 0; r < kRowsAtOnce; ++r) {
        store(task.square + rows.at[r] * task.side + j, sums[r]);
      }
    }
  }
}

inline void interact(const InteractionTask& shared) {
  const InteractionTask task = shared;
  const Vectors<const float>& vectors = task.vectors;
  for (std::size_t sample = task.begin; sample < task.end; ++sample) {
    multiply_vectors(task, sample);
    float* row = task.result + sample * task.stride;
    copy_floats(row, vectors.at(sample, 0), vectors.dim);
    for (std::size_t i = 1; i < vectors.count; ++i) {
      // Whole SIMD vectors copy faster. Later rows overwrite the excess, unless it would pass the
      // end.
      const std::size_t first = vectors.column_of(i, 0);
      const std::size_t whole = (i + kLanes - 1) / kLanes * kLanes;
      copy_floats(row + first, task.square + i * task.side,
                  first + whole <= vectors.result_width() ? whole : i);
    }
  }
}

inline void interaction_gradient(const InteractionGradientTask& shared) {
  const InteractionGradientTask task = shared;
  const Vectors<const float>& vectors = task.vectors;
  for (std::size_t sample = task.begin; sample < task.end; ++sample) {
    const float* given = task.upstream + sample * task.stride;
    for (std::size_t i = 0; i < vectors.count; i += kRowsAtOnce) {
      const RowBlock rows(i, vectors.count);
      const float* products[kRowsAtOnce];
      for (std::size_t r = 0; r < kRowsAtOnce; ++r)
        products[r] = given + vectors.column_of(rows.at[r], 0);
      for_columns(vectors.dim, [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
        using F = typename L::F;
        F sums[kRowsAtOnce] = {};
        if (i == 0) sums[0] = load<F>(given + column);
        const auto other = [&](std::size_t j) KEYROW_INLINE_LAMBDA {
          return load<F>(vectors.at(sample, j) + column);
        };
        // The products with the vectors before the block, within it, and after it.
        for (std::size_t j = 0; j < i; ++j) {
          for (std::size_t r = 0; r < kRowsAtOnce; ++r) sums[r] += other(j) * products[r][j];
        }
        for (std::size_t n = 0; n < kRowsAtOnce && i + n < vectors.count; ++n) {
          for (std::size_t r = 0; r < kRowsAtOnce; ++r) {
            if (r == n || i + r >= vectors.count) continue;
            sums[r] += other(i + n) * (n < r ? products[r][i + n] : products[n][i + r]);
          }
        }
        const float* factors = given + vectors.column_of(i + kRowsAtOnce, i);
        for (std::size_t j = i + kRowsAtOnce; j < vectors.count; factors += j++) {
          for (std::size_t r = 0; r < kRowsAtOnce; ++r) sums[r] += other(j) * factors[r];
        }
        for (std::size_t r = 0; r < kRowsAtOnce; ++r) {
          if (i + r < vectors.count) store(task.gradients.at(sample, i + r) + column, sums[r]);
        }
      });
    }
  }
}

}  // namespace keyrow::cpu::KEYROW_ISA
