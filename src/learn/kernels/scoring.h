// A trained model's layers, on examples that lie row after row.
#pragma once

#include "cpu/kernels/lanes.h"
#include "learn/kernels.h"

namespace keyrow::cpu::KEYROW_ISA {

// A block of outputs that stays in registers.
template <int kRows, int kVectors>
KEYROW_INLINE void apply_panel_block(const learn::PanelTask& task, std::size_t row,
                                     std::size_t column) {
  using F = Lanes<kLanes>::F;
  constexpr std::size_t kPanel = learn::kMaxLanes;
  const std::size_t panel_floats = (task.inputs + 1) * kPanel;
  const float* weights = task.panels + column / kPanel * panel_floats + column % kPanel;
  const auto weight = [&](int vector) KEYROW_INLINE_LAMBDA {
    return load<F>(weights + vector * kLanes / kPanel * panel_floats + vector * kLanes % kPanel);
  };
  const float* from = task.from + row * task.from_stride;
  F sums[kRows * kVectors];
#pragma GCC unroll 8
  for (int s = 0; s < kRows * kVectors; ++s) sums[s] = F{};
  for (std::size_t k = 0; k < task.inputs; ++k, weights += kPanel) {
#pragma GCC unroll 8
    for (int s = 0; s < kRows * kVectors; ++s) {
      sums[s] += from[s / kVectors * task.from_stride + k] * weight(s % kVectors);
    }
  }
#pragma GCC unroll 8
  for (int s = 0; s < kRows * kVectors; ++s) {
    F value = sums[s] + weight(s % kVectors);
    if (task.relu) value = value < 0.0F ? F{} : value;
    store(task.to + (row + s / kVectors) * task.to_stride + column + s % kVectors * kLanes, value);
  }
}

// Does the outputs from `column` on, in blocks that get narrower towards the end.
template <int kRows, int kVectors>
KEYROW_INLINE void apply_panel_columns(const learn::PanelTask& task, std::size_t first_row,
                                       std::size_t end_row, std::size_t column) {
  constexpr std::size_t kWidth = std::size_t{kVectors} * kLanes;
  for (; column + kWidth - kLanes < task.outputs; column += kWidth) {
    for (std::size_t row = first_row; row < end_row; row += kRows) {
      apply_panel_block<kRows, kVectors>(task, row, column);
    }
  }
  if constexpr (kVectors > 1) {
    apply_panel_columns<kRows, kVectors / 2>(task, first_row, end_row, column);
  }
}

inline void apply_panels(const learn::PanelTask& shared) {
  const learn::PanelTask task = shared;
  const std::size_t blocked = task.rows / 4 * 4;
  if (blocked > 0) apply_panel_columns<4, 2>(task, 0, blocked, 0);
  if (blocked < task.rows) apply_panel_columns<1, 8>(task, blocked, task.rows, 0);
}

inline void add_pair_products(const learn::PairProductTask& shared) {
  const learn::PairProductTask task = shared;
  for (std::size_t row = 0; row < task.rows; ++row) {
    const float* vectors = task.vectors + row * task.stride;
    float total = task.totals[row];
    for_columns(task.dim, [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
      typename L::F sum = {};
      typename L::F products = {};
      for (std::size_t v = 0; v < task.count; ++v) {
        const auto value = load<typename L::F>(vectors + v * task.dim + column);
        products += sum * value;
        sum += value;
      }
      float lanes[L::kCount];
      store(lanes, products);
      for (const float lane : lanes) total += lane;
    });
    task.totals[row] = total;
  }
}

}  // namespace keyrow::cpu::KEYROW_ISA
