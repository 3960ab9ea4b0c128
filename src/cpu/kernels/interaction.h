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

// Fills the part of the square below the diagonal, and some more.
KEYROW_INLINE void multiply_vectors(const InteractionTask& task, std::size_t sample) {
  using F = Lanes<kLanes>::F;
  const Vectors<const float>& vectors = task.vectors;
  for (std::size_t j = 0; j + 1 < vectors.count; ++j) {
    const float* vector = vectors.at(sample, j);
    for (std::size_t d = 0; d < vectors.dim; ++d) task.columns[d * task.side + j] = vector[d];
  }
  for (std::size_t i = 1; i < vectors.count; i += kRowsAtOnce) {
    std::size_t rows[kRowsAtOnce];
    const float* factors[kRowsAtOnce];
    for (std::size_t r = 0; r < kRowsAtOnce; ++r) {
      factors[r] = vectors.at(sample, rows[r] = lesser(i + r, vectors.count - 1));
    }
    for (std::size_t j = 0; j < rows[kRowsAtOnce - 1]; j += kLanes) {
      F sums[kRowsAtOnce] = {};
      for (std::size_t d = 0; d < vectors.dim; ++d) {
        const F others = load<F>(task.columns + d * task.side + j);
        for (std::size_t r = 0; r < kRowsAtOnce; ++r) sums[r] += others * factors[r][d];
      }
      for (std::size_t r = 0; r < kRowsAtOnce; ++r) {
        store(task.square + rows[r] * task.side + j, sums[r]);
      }
    }
  }
}

inline void interact(const InteractionTask& shared, float* result, std::size_t stride) {
  const InteractionTask task = shared;
  const Vectors<const float>& vectors = task.vectors;
  for (std::size_t sample = task.begin; sample < task.end; ++sample) {
    multiply_vectors(task, sample);
    float* row = result + sample * stride;
    copy_floats(row, vectors.at(sample, 0), vectors.dim);
    for (std::size_t i = 1; i < vectors.count; ++i) {
      // Whole vectors are quicker. The next rows write over the excess, if they are long enough.
      const std::size_t first = vectors.column_of(i, 0);
      const std::size_t whole = (i + kLanes - 1) / kLanes * kLanes;
      copy_floats(row + first, task.square + i * task.side,
                  first + whole <= vectors.result_width() ? whole : i);
    }
  }
}

inline void interaction_gradient(const InteractionTask& shared, const float* upstream,
                                 std::size_t stride, const Vectors<float>& shared_gradients) {
  const InteractionTask task = shared;
  const Vectors<float> gradients = shared_gradients;
  const Vectors<const float>& vectors = task.vectors;
  for (std::size_t sample = task.begin; sample < task.end; ++sample) {
    const float* given = upstream + sample * stride;
    for (std::size_t i = 1; i < vectors.count; ++i) {
      const float* products = given + vectors.column_of(i, 0);
      for (std::size_t j = 0; j < i; ++j) {
        task.square[i * task.side + j] = task.square[j * task.side + i] = products[j];
      }
    }
    for (std::size_t i = 0; i < vectors.count; i += kRowsAtOnce) {
      for_columns(vectors.dim, [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
        using F = typename L::F;
        F sums[kRowsAtOnce] = {};
        if (i == 0) sums[0] = load<F>(given + column);
        const auto add = [&](std::size_t j, const float* vector) KEYROW_INLINE_LAMBDA {
          const F other = load<F>(vector + column);
          const float* factors = task.square + j * task.side + i;
          for (std::size_t r = 0; r < kRowsAtOnce; ++r) sums[r] += other * factors[r];
        };
        add(0, vectors.at(sample, 0));
        for (std::size_t j = 1; j < vectors.count; ++j) add(j, vectors.at(sample, j));
        for (std::size_t r = 0; r < kRowsAtOnce; ++r) {
          if (i + r < vectors.count) store(gradients.at(sample, i + r) + column, sums[r]);
        }
      });
    }
  }
}

}  // namespace keyrow::cpu::KEYROW_ISA
