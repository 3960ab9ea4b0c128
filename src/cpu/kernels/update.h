// Summed gradients to new rows and state.
#pragma once

#include "cpu/kernels/formats.h"

namespace keyrow::cpu::KEYROW_ISA {

// Calls body(row, state, gradient, noise stream) for each row of the task, prefetching as it goes.
template <class Format, class Body>
KEYROW_INLINE void for_rows(const UpdateTask& task, const Body& body) {
  const RowsView& rows = task.rows;
  const std::size_t row_bytes = rows.dim * sizeof(typename Format::Element);
  const std::size_t state_bytes = rows.state_width * sizeof(float);
  const bool ragged_rows = is_ragged(row_bytes);
  const bool ragged_state = state_bytes > 0 && is_ragged(state_bytes);
  const std::size_t ahead = lesser(32, 2 + 6144 / (row_bytes + state_bytes));
  const auto fetch = [&](RowId id) KEYROW_INLINE_LAMBDA {
    prefetch(row_at<Format>(rows, id), row_bytes, ragged_rows);
    prefetch(rows.state + id * rows.state_width, state_bytes, ragged_state);
    if constexpr (Format::kRounds) prefetch_line(rows.keys + id);
  };
  for (std::size_t i = 0; task.is_first && i < lesser(ahead, task.count); ++i) fetch(task.ids[i]);
  for (std::size_t i = 0; i < task.count; ++i) {
    fetch(task.ids[i + ahead]);
    const RowId id = task.ids[i];
    std::uint64_t stream = 0;
    if constexpr (Format::kRounds) stream = math::row_stream(task.noise_seed, rows.keys[id]);
    body(row_at<Format>(rows, id), rows.state + id * rows.state_width, task.sums + i * rows.dim,
         stream);
  }
}

// Here and below, a `kDim` of 0 stands for any.
template <class Format, std::size_t kDim, class Rule>
[[gnu::noinline]] void update_elementwise(const UpdateTask& shared) {
  UpdateTask task = shared;
  const std::size_t dim = task.rows.dim = kDim > 0 ? kDim : task.rows.dim;
  task.rows.state_width = Rule::kSlots * dim;
  for_rows<Format>(task, [&](auto* row, float* state, const float* gradient,
                             std::uint64_t stream) KEYROW_INLINE_LAMBDA {
    for_columns(dim, [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
      using F = typename L::F;
      F slots[Rule::kSlots + 1];
      for (int s = 0; s < Rule::kSlots; ++s) slots[s] = load<F>(state + s * dim + column);
      const F weight =
          Rule::template apply<L>(task.coefficients, Format::template read<L>(row + column),
                                  load<F>(gradient + column), slots);
      for (int s = 0; s < Rule::kSlots; ++s) store(state + s * dim + column, slots[s]);
      Format::template write_stochastic<L>(row, column, weight, stream);
    });
  });
}

template <class Format, std::size_t kDim>
[[gnu::noinline]] void update_rowwise(const UpdateTask& shared) {
  UpdateTask task = shared;
  const std::size_t dim = task.rows.dim = kDim > 0 ? kDim : task.rows.dim;
  task.rows.state_width = 1;
  const float per_column = 1.0F / static_cast<float>(dim);
  const float l2 = task.coefficients.l2;
  for_rows<Format>(task, [&](auto* row, float* state, float* gradient,
                             std::uint64_t stream) KEYROW_INLINE_LAMBDA {
    if (l2 != 0) {
      for_columns(dim, [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
        store(gradient + column,
              load<typename L::F>(gradient + column) + l2 * Format::template read<L>(row + column));
      });
    }
    const float squares =
        reduce_columns(dim, [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
          const auto value = load<typename L::F>(gradient + column);
          return value * value;
        });
    const float rate = math::rowwise_rate(task.coefficients, squares * per_column, *state);
    for_columns(dim, [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
      const auto weight =
          Format::template read<L>(row + column) - rate * load<typename L::F>(gradient + column);
      Format::template write_stochastic<L>(row, column, weight, stream);
    });
  });
}

// A short row takes less time than the loops around it, unless the compiler knows its length. So
// float32 rows have code for each power of two up to `kDim`.
template <class Format, std::size_t kDim = Format::kRounds ? 0 : 128>
void update_as(const UpdateTask& task) {
  if constexpr (kDim > 0) {
    if (task.rows.dim != kDim) return update_as<Format, (kDim > 4 ? kDim / 2 : 0)>(task);
  }
  switch (task.coefficients.kind) {
    case math::RuleKind::kSgd:
      return update_elementwise<Format, kDim, math::SgdRule>(task);
    case math::RuleKind::kAdagrad:
      return update_elementwise<Format, kDim, math::AdagradRule>(task);
    case math::RuleKind::kRowwiseAdagrad:
      return update_rowwise<Format, kDim>(task);
    case math::RuleKind::kAdam:
      return update_elementwise<Format, kDim, math::AdamRule<false>>(task);
    case math::RuleKind::kAmsgrad:
      return update_elementwise<Format, kDim, math::AdamRule<true>>(task);
    case math::RuleKind::kFtrl:
      return update_elementwise<Format, kDim, math::FtrlRule>(task);
  }
}

inline void update(const UpdateTask& task) {
  with_format(task.rows.dtype, [&]<class Format>(Format) { update_as<Format>(task); });
}

}  // namespace keyrow::cpu::KEYROW_ISA
