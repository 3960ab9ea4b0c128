// A row's summed gradient, straight from registers into its update or into the norm.
#pragma once

#include <cuda/std/bit>

#include "cuda/kernels/sums.h"

namespace keyrow::gpu {

KEYROW_INLINE void write_stochastic(const Summand& summand, std::uint32_t column,
                                    const Quad<float>& quad) {
  const RowsView& rows = summand.rows;
  if (column == 0) note_change(summand.target.saved, summand.row);
  if (rows.dtype == RowType::kFloat32) {
    return store(values_of<float>(rows, summand.row) + column, quad);
  }
  const std::uint64_t stream =
      math::row_stream(summand.target.noise_seed, summand.target.members[summand.row].key);
  Quad<std::uint16_t> halves;
  KEYROW_UNROLL
  for (std::uint32_t c = 0; c < 4; ++c) {
    const std::uint32_t noise = column_bits(stream, column + c);
    halves.at[c] = rows.dtype == RowType::kFloat16
                       ? math::Float16::stochastic<Scalar>(quad.at[c], noise)
                       : math::BFloat16::stochastic<Scalar>(quad.at[c], noise);
  }
  store(values_of<std::uint16_t>(rows, summand.row) + column, halves);
}

template <class Rule>
KEYROW_INLINE void run(const UpdateRows<Rule>& task, std::size_t thread) {
  const Lane lane(thread, task.shift);
  const Summand summand(task, lane);
  const RowsView& rows = summand.rows;
  for (std::uint32_t column = lane.column; column < rows.pitch; column += lane.step) {
    // The row and its state are on their way while the gradients are summed.
    float* state = state_of(rows, summand.row) + column;
    Quad<float> states[Rule::kSlots + 1];
    KEYROW_UNROLL
    for (int s = 0; s < Rule::kSlots; ++s) states[s] = load(state + s * rows.pitch);
    Quad<float> weights = read(rows, summand.row, column);
    const Quad<float> gradient = summand.sum<float>(column);
    const math::Coefficients coefficients = summand.target.coefficients;
    KEYROW_UNROLL
    for (int c = 0; c < 4; ++c) {
      float slots[Rule::kSlots + 1];
      KEYROW_UNROLL
      for (int s = 0; s < Rule::kSlots; ++s) slots[s] = states[s].at[c];
      weights.at[c] =
          Rule::template apply<Scalar>(coefficients, weights.at[c], gradient.at[c], slots);
      KEYROW_UNROLL
      for (int s = 0; s < Rule::kSlots; ++s) states[s].at[c] = slots[s];
    }
    KEYROW_UNROLL
    for (int s = 0; s < Rule::kSlots; ++s) store(state + s * rows.pitch, states[s]);
    write_stochastic(summand, column, weights);
  }
}

// A lane keeps its first four columns. In a row wider than 128, it sums the others twice.
struct Columns {
  Quad<float> weights;
  Quad<float> gradient;
};

struct RowwiseCarry {
  Columns first;
  float accumulator;
};

KEYROW_INLINE Columns with_decay(const Summand& summand, std::uint32_t column) {
  Columns columns = {read(summand.rows, summand.row, column), summand.sum<float>(column)};
  const float l2 = summand.target.coefficients.l2;
  if (l2 != 0) add_scaled(columns.gradient, columns.weights, l2);
  return columns;
}

template <class Real>
KEYROW_INLINE Real squares(const Quad<float>& quad, std::uint32_t column, std::uint32_t dim) {
  Real sum = 0;
  KEYROW_UNROLL
  for (std::uint32_t c = 0; c < 4; ++c) {
    if (column + c < dim) sum += Real{quad.at[c]} * quad.at[c];
  }
  return sum;
}

KEYROW_INLINE RowwiseCarry carry_of(const UpdateRowwise& /*task*/) { return {}; }

KEYROW_INLINE float share(const UpdateRowwise& task, const Lane& lane, RowwiseCarry& carry) {
  const Summand summand(task, lane);
  carry.accumulator = *state_of(summand.rows, summand.row);
  float sum = 0;
  for (std::uint32_t column = lane.column; column < summand.rows.pitch; column += lane.step) {
    const Columns columns = with_decay(summand, column);
    if (column == lane.column) carry.first = columns;
    sum += squares<float>(columns.gradient, column, summand.rows.dim);
  }
  return sum;
}

KEYROW_INLINE void finish(const UpdateRowwise& task, const Lane& lane, const RowwiseCarry& carry,
                          float total) {
  const Summand summand(task, lane);
  const float per_column = 1.0F / static_cast<float>(summand.rows.dim);
  float accumulator = carry.accumulator;
  const float rate =
      math::rowwise_rate(summand.target.coefficients, total * per_column, accumulator);
  if (lane.column == 0) *state_of(summand.rows, summand.row) = accumulator;
  for (std::uint32_t column = lane.column; column < summand.rows.pitch; column += lane.step) {
    Columns columns = column == lane.column ? carry.first : with_decay(summand, column);
    add_scaled(columns.weights, columns.gradient, -rate);
    write_stochastic(summand, column, columns.weights);
  }
}

struct NoCarry {};

KEYROW_INLINE NoCarry carry_of(const AddSquares& /*task*/) { return {}; }

KEYROW_INLINE double share(const AddSquares& task, const Lane& lane, NoCarry& /*carry*/) {
  const Summand summand(task, lane);
  double sum = 0;
  for (std::uint32_t column = lane.column; column < summand.rows.pitch; column += lane.step) {
    sum += squares<double>(summand.sum<float>(column), column, summand.rows.dim);
  }
  return sum;
}

KEYROW_INLINE void finish(const AddSquares& task, const Lane& lane, const NoCarry& /*carry*/,
                          double total) {
  if (lane.column != 0 || total == 0) return;
  constexpr std::uint64_t kOne = std::uint64_t{1} << 52;
  const auto bits = cuda::std::bit_cast<std::uint64_t>(total);
  const std::uint64_t exponent = bits >> 52 & 0x7ff;
  const std::uint64_t fraction = bits & (kOne - 1);
  if (exponent == 0x7ff) {
    return atomic(fraction == 0 ? task.bins->infinities : task.bins->nans).store(1, kRelaxed);
  }
  const __uint128_t value = __uint128_t{fraction | kOne} << exponent % 32;
  std::uint64_t* digits = task.bins->digits[lane.item % SquareBins::kCopies][exponent / 32];
  KEYROW_UNROLL
  for (int d = 0; d < 3; ++d) {
    atomic(digits[d]).fetch_add(static_cast<std::uint32_t>(value >> 32 * d), kRelaxed);
  }
}

}  // namespace keyrow::gpu
