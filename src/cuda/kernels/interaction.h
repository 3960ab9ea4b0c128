// The dot interaction. A thread works on four vectors at a time, so that each load serves four
// sums.
#pragma once

#include "cuda/kernels/quads.h"
#include "cuda/tasks/interaction.h"

namespace keyrow::gpu {

// A vector past the last reads as the last.
KEYROW_INLINE Quad<float> quad_of(const Interaction& task, std::size_t sample, std::uint32_t vector,
                                  std::uint32_t column) {
  const Vectors<const float>& vectors = task.vectors;
  const float* values = vectors.at(sample, vector < vectors.count ? vector : vectors.count - 1);
  return task.aligned ? load(values + column)
                      : load_within(values, column, static_cast<std::uint32_t>(vectors.dim));
}

KEYROW_INLINE void run(const MultiplyVectors& task, std::size_t thread) {
  const Vectors<const float>& vectors = task.vectors;
  const std::size_t sample = thread / task.threads;
  const auto tile = static_cast<std::uint32_t>(thread - sample * task.threads);
  float* row = task.result + sample * task.stride;
  for (std::size_t d = tile; d < vectors.dim; d += task.threads) row[d] = vectors.at(sample, 0)[d];

  // Tiles are numbered along the rows of the triangle, diagonal included.
  std::uint32_t down = 0;
  std::uint32_t across = tile;
  while (across > down) across -= ++down;

  Quad<float> sums[4] = {};
  for (std::uint32_t column = 0; column < vectors.dim; column += 4) {
    Quad<float> others[4];
    KEYROW_UNROLL
    for (int c = 0; c < 4; ++c) others[c] = quad_of(task, sample, 4 * across + c, column);
    KEYROW_UNROLL
    for (int r = 0; r < 4; ++r) {
      const Quad<float> left = quad_of(task, sample, 4 * down + r, column);
      KEYROW_UNROLL
      for (int n = 0; n < 16; ++n) sums[r].at[n % 4] += others[n % 4].at[n / 4] * left.at[n / 4];
    }
  }
  KEYROW_UNROLL
  for (std::uint32_t n = 0; n < 16; ++n) {
    const std::uint32_t i = 4 * down + n / 4;
    const std::uint32_t j = 4 * across + n % 4;
    if (j < i && i < vectors.count) row[vectors.column_of(i, j)] = sums[n / 4].at[n % 4];
  }
}

template <bool kAligned>
KEYROW_INLINE void write_gradients(const InteractionGradients& task, std::size_t sample,
                                   std::uint32_t first, std::uint32_t column) {
  const auto dim = static_cast<std::uint32_t>(task.vectors.dim);
  const auto count = static_cast<std::uint32_t>(task.vectors.count);
  const float* given = task.upstream + sample * task.stride;
  Quad<float> sums[4] = {};
  if (first == 0) sums[0] = load_within(given, column, dim);

  const float* vector = task.vectors.at(sample, 0);
  const float* sparse = task.vectors.at(sample, 1);
  const auto next = [&] {
    const Quad<float> quad = kAligned ? load(vector + column) : load_within(vector, column, dim);
    vector = sparse;
    sparse += dim;
    return quad;
  };
  // Of each with the vectors before it. A vector past the last stands for the last.
  const float* products[4];
  KEYROW_UNROLL
  for (std::uint32_t r = 0; r < 4; ++r) {
    products[r] = given + task.vectors.column_of(first + r < count ? first + r : count - 1, 0);
  }
  // The vectors before these four, among them and after them, so that no loop needs a branch.
  for (std::uint32_t j = 0; j < first; ++j) {
    const Quad<float> other = next();
    KEYROW_UNROLL
    for (std::uint32_t r = 0; r < 4; ++r) add_scaled(sums[r], other, products[r][j]);
  }
  KEYROW_UNROLL
  for (std::uint32_t c = 0; c < 4; ++c) {
    if (first + c >= count) break;
    const Quad<float> other = next();
    KEYROW_UNROLL
    for (std::uint32_t r = 0; r < 4; ++r) {
      if (r == c || first + r >= count) continue;
      add_scaled(sums[r], other, r > c ? products[r][first + c] : products[c][first + r]);
    }
  }
  const float* later = products[3] + first;
  for (std::uint32_t j = first + 4; j < count; ++j) {
    const Quad<float> other = next();
    later += j - 1;
    KEYROW_UNROLL
    for (std::uint32_t r = 0; r < 4; ++r) add_scaled(sums[r], other, later[r]);
  }
  KEYROW_UNROLL
  for (std::uint32_t r = 0; r < 4; ++r) {
    if (first + r >= count) continue;
    float* to = task.gradients.at(sample, first + r);
    kAligned ? store(to + column, sums[r]) : store_within(to, column, dim, sums[r]);
  }
}

KEYROW_INLINE void run(const InteractionGradients& task, std::size_t thread) {
  const std::size_t sample = thread / task.threads;
  const auto tile = static_cast<std::uint32_t>(thread - sample * task.threads);
  const auto quads = static_cast<std::uint32_t>((task.vectors.dim + 3) / 4);
  task.aligned ? write_gradients<true>(task, sample, tile / quads * 4, tile % quads * 4)
               : write_gradients<false>(task, sample, tile / quads * 4, tile % quads * 4);
}

}  // namespace keyrow::gpu
