// Applies an optimizer's rule to rows and their state.
//
// A row is updated in place, and its old values are set aside on the way. If a new value, as it is
// stored, is not finite, they are put back. That is rare, so a usual row takes a single pass.
#pragma once

#include "cpu/kernels/formats.h"

namespace keyrow::cpu::KEYROW_ISA {

// A prefetch holds up the instructions behind it until its address is translated. Those of several
// rows wait at the same time only if no row's arithmetic lies between them.
constexpr std::size_t kFetchedTogether = 8;

// Calls body(row, state, gradient, noise stream) for each row of the task, prefetching as it goes.
// Returns the number of calls that returned false.
template <class Format, class Body>
KEYROW_INLINE std::size_t for_rows(const UpdateTask& task, const Body& body) {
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
  std::size_t skipped = 0;
  for (std::size_t i = 0; i < task.count; ++i) {
    if (i % kFetchedTogether == 0) {
      const std::size_t end = lesser(i + kFetchedTogether, task.count);
      for (std::size_t coming = i; coming < end; ++coming) fetch(task.ids[coming + ahead]);
    }
    const RowId id = task.ids[i];
    std::uint64_t stream = 0;
    if constexpr (Format::kRounds) stream = math::row_stream(task.noise_seed, rows.keys[id]);
    if (!body(row_at<Format>(rows, id), rows.state + id * rows.state_width,
              task.sums + i * rows.dim, stream)) [[unlikely]] {
      ++skipped;
    }
  }
  return skipped;
}

// `old` holds a row, and then its kinds of state, as floats. Widening was exact, so rounding gives
// the old bits.
template <class Format, int kSlots>
KEYROW_INLINE void put_back(const float* old, std::size_t dim, typename Format::Element* row,
                            float* state) {
  for_columns(dim, [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
    using F = typename L::F;
    Format::template write_nearest<L>(row + column, load<F>(old + column));
    for (int s = 0; s < kSlots; ++s) {
      store(state + s * dim + column, load<F>(old + (s + 1) * dim + column));
    }
  });
}

// Here and below, a `kDim` of 0 stands for any.
template <class Format, std::size_t kDim, class Rule>
[[gnu::noinline]] std::size_t update_elementwise(const UpdateTask& shared) {
  UpdateTask task = shared;
  const std::size_t dim = task.rows.dim = kDim > 0 ? kDim : task.rows.dim;
  task.rows.state_width = Rule::kSlots * dim;
  return for_rows<Format>(task, [&](auto* row, float* state, const float* gradient,
                                    std::uint64_t stream) KEYROW_INLINE_LAMBDA {
    // The old values of a short row need not go to memory.
    constexpr bool kIsShort = kDim > 0 && kDim <= 2 * kLanes;
    float registers[kIsShort ? (Rule::kSlots + 1) * kDim : 1];
    float* kept = kIsShort ? registers : task.scratch;
    FiniteTest test;
    for_columns(dim, [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
      using F = typename L::F;
      F slots[Rule::kSlots + 1];
      for (int s = 0; s < Rule::kSlots; ++s) slots[s] = load<F>(state + s * dim + column);
      const F old = Format::template read<L>(row + column);
      const F sum = load<F>(gradient + column);
      store(kept + column, old);
      for (int s = 0; s < Rule::kSlots; ++s) store(kept + (s + 1) * dim + column, slots[s]);
      const F weight = Rule::template apply<L>(task.coefficients, old, sum, slots);
      for (int s = 0; s < Rule::kSlots; ++s) store(state + s * dim + column, slots[s]);
      Format::template write_stochastic<L>(row, column, weight, stream);
      if constexpr (Rule::kSlots > 0) test.add<L>(slots[Rule::kSlots - 1]);
      test.add<L>(Format::template read<L>(row + column));
    });
    if (test.passed()) [[likely]] {
      return true;
    }
    put_back<Format, Rule::kSlots>(kept, dim, row, state);
    return false;
  });
}

template <class Format, std::size_t kDim>
[[gnu::noinline]] std::size_t update_rowwise(const UpdateTask& shared) {
  UpdateTask task = shared;
  const std::size_t dim = task.rows.dim = kDim > 0 ? kDim : task.rows.dim;
  task.rows.state_width = 1;
  const float per_column = 1.0F / static_cast<float>(dim);
  const float l2 = task.coefficients.l2;
  return for_rows<Format>(task, [&](auto* row, float* state, float* gradient,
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
    float accumulator = *state;
    const float rate = math::rowwise_rate(task.coefficients, squares * per_column, accumulator);
    if (!__builtin_isfinite(accumulator)) [[unlikely]] {
      return false;
    }
    const auto step = [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
      const auto weight =
          Format::template read<L>(row + column) - rate * load<typename L::F>(gradient + column);
      Format::template write_stochastic<L>(row, column, weight, stream);
    };
    // The gradients are below 2^64, since their squares are finite. A change below 2^103 is less
    // than half the last digit of the largest float32, and so cannot overflow.
    if (!Format::kRounds && rate < 0x1p38F) [[likely]] {
      for_columns(dim, step);
    } else {
      FiniteTest test;
      for_columns(dim, [&]<class L>(L lanes, std::size_t column) KEYROW_INLINE_LAMBDA {
        store(task.scratch + column, Format::template read<L>(row + column));
        step(lanes, column);
        test.add<L>(Format::template read<L>(row + column));
      });
      if (!test.passed()) [[unlikely]] {
        put_back<Format, 0>(task.scratch, dim, row, state);
        return false;
      }
    }
    *state = accumulator;
    return true;
  });
}

// A short row takes less time than the loops around it, unless the compiler knows its length. So
// float32 rows have code for each power of two up to `kDim`.
template <class Format, std::size_t kDim = Format::kRounds ? 0 : 128>
std::size_t update_as(const UpdateTask& task) {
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
  __builtin_unreachable();
}

inline std::size_t update(const UpdateTask& task) {
  return with_format(task.rows.dtype,
                     [&]<class Format>(Format) { return update_as<Format>(task); });
}

}  // namespace keyrow::cpu::KEYROW_ISA
