// A row's summed gradient, straight from registers into its update.
//
// No lane writes until all of the row's lanes know that its new values and state are finite.
#pragma once

#include "cuda/kernels/sums.h"
#include "cuda/tasks/update.h"

namespace keyrow::gpu {

// Rounded stochastically to the row type, and so what a later read would give.
KEYROW_INLINE Quad<float> rounded(const SegmentReader& reader, std::uint32_t column,
                                  const Quad<float>& quad) {
  const RowType dtype = reader.rows.dtype;
  if (dtype == RowType::kFloat32) return quad;
  const std::uint64_t stream =
      math::row_stream(reader.target.noise_seed, reader.target.members[reader.row].key);
  Quad<std::uint16_t> halves;
  KEYROW_UNROLL
  for (std::uint32_t c = 0; c < 4; ++c) {
    const std::uint32_t noise = column_bits(stream, column + c);
    halves.at[c] = dtype == RowType::kFloat16
                       ? math::Float16::stochastic<Scalar>(quad.at[c], noise)
                       : math::BFloat16::stochastic<Scalar>(quad.at[c], noise);
  }
  return widen(dtype, halves);
}

KEYROW_INLINE float zero_if_finite(const Quad<float>& quad) {
  return math::zero_if_finite(quad.at[0]) * quad.at[1] * quad.at[2] * quad.at[3];
}

// Whether a row's update is kept, given the lanes' total of zero_if_finite. It notes either case.
KEYROW_INLINE bool is_kept(const SegmentReader& reader, const Lane& lane, float test) {
  if (lane.column == 0) {
    if (test == 0) {
      note_change(reader.target.saved, reader.row);
    } else {
      increment(reader.target.counters->skipped_updates);
    }
  }
  return test == 0;
}

// The new values of four columns.
template <class Rule>
struct Updated {
  Quad<float> weights;
  Quad<float> states[Rule::kSlots + 1];
};

template <class Rule>
KEYROW_INLINE Updated<Rule> updated(const SegmentReader& reader, std::uint32_t column) {
  // The row and its state are on their way while the gradients are summed.
  const RowsView& rows = reader.rows;
  const float* state = state_of(rows, reader.row) + column;
  Updated<Rule> result = {};
  KEYROW_UNROLL
  for (int s = 0; s < Rule::kSlots; ++s) result.states[s] = load(state + s * rows.pitch);
  Quad<float> weights = read(rows, reader.row, column);
  const Quad<float> gradient = reader.sum<float>(column);
  const math::Coefficients coefficients = reader.target.coefficients;
  KEYROW_UNROLL
  for (int c = 0; c < 4; ++c) {
    float slots[Rule::kSlots + 1];
    KEYROW_UNROLL
    for (int s = 0; s < Rule::kSlots; ++s) slots[s] = result.states[s].at[c];
    weights.at[c] =
        Rule::template apply<Scalar>(coefficients, weights.at[c], gradient.at[c], slots);
    KEYROW_UNROLL
    for (int s = 0; s < Rule::kSlots; ++s) result.states[s].at[c] = slots[s];
  }
  result.weights = rounded(reader, column, weights);
  return result;
}

// A lane keeps its last four columns. In a row wider than 128, it works the others out twice.
template <class Rule>
KEYROW_INLINE Updated<Rule> carry_of(const UpdateRows<Rule>& /*task*/) {
  return {};
}

template <class Rule>
KEYROW_INLINE float partial_sum(const UpdateRows<Rule>& task, const Lane& lane,
                                Updated<Rule>& carry) {
  const SegmentReader reader(task, lane);
  float test = 0;
  for (std::uint32_t column = lane.column; column < reader.rows.pitch; column += lane.step) {
    carry = updated<Rule>(reader, column);
    test += zero_if_finite(carry.weights);
    KEYROW_UNROLL
    for (int s = 0; s < Rule::kSlots; ++s) test += zero_if_finite(carry.states[s]);
  }
  return test;
}

template <class Rule>
KEYROW_INLINE void finish(const UpdateRows<Rule>& task, const Lane& lane,
                          const Updated<Rule>& carry, float test) {
  const SegmentReader reader(task, lane);
  const RowsView& rows = reader.rows;
  if (!is_kept(reader, lane, test) || lane.column >= rows.pitch) return;
  const auto write = [&](std::uint32_t column, const Updated<Rule>& values) {
    float* state = state_of(rows, reader.row) + column;
    KEYROW_UNROLL
    for (int s = 0; s < Rule::kSlots; ++s) store(state + s * rows.pitch, values.states[s]);
    write_nearest(rows, reader.row, column, values.weights);
  };
  const std::uint32_t last = lane.column + ((rows.pitch - 1 - lane.column) & ~(lane.step - 1));
  write(last, carry);
  for (std::uint32_t column = lane.column; column < last; column += lane.step) {
    write(column, updated<Rule>(reader, column));
  }
}

// A lane keeps its first four columns. In a row wider than 128, it sums the others in each round.
struct Columns {
  Quad<float> weights;
  Quad<float> gradient;
};

struct RowwiseCarry {
  Columns first;
  float accumulator;
  float rate;
};

KEYROW_INLINE Columns with_decay(const SegmentReader& reader, std::uint32_t column) {
  Columns columns = {read(reader.rows, reader.row, column), reader.sum<float>(column)};
  const float l2 = reader.target.coefficients.l2;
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

KEYROW_INLINE float partial_sum(const UpdateRowwise& task, const Lane& lane, RowwiseCarry& carry) {
  const SegmentReader reader(task, lane);
  carry.accumulator = *state_of(reader.rows, reader.row);
  float sum = 0;
  for (std::uint32_t column = lane.column; column < reader.rows.pitch; column += lane.step) {
    const Columns columns = with_decay(reader, column);
    if (column == lane.column) carry.first = columns;
    sum += squares<float>(columns.gradient, column, reader.rows.dim);
  }
  return sum;
}

KEYROW_INLINE Quad<float> stepped(const SegmentReader& reader, std::uint32_t column,
                                  Columns columns, float rate) {
  add_scaled(columns.weights, columns.gradient, -rate);
  return rounded(reader, column, columns.weights);
}

// Leaves the new accumulator, and the new weights of the first columns, in `carry`.
KEYROW_INLINE float second_partial_sum(const UpdateRowwise& task, const Lane& lane,
                                       RowwiseCarry& carry, float total) {
  const SegmentReader reader(task, lane);
  const float per_column = 1.0F / static_cast<float>(reader.rows.dim);
  carry.rate =
      math::rowwise_rate(reader.target.coefficients, total * per_column, carry.accumulator);
  float test = math::zero_if_finite(carry.accumulator);
  for (std::uint32_t column = lane.column; column < reader.rows.pitch; column += lane.step) {
    const bool is_first = column == lane.column;
    const Quad<float> weights =
        stepped(reader, column, is_first ? carry.first : with_decay(reader, column), carry.rate);
    if (is_first) carry.first.weights = weights;
    test += zero_if_finite(weights);
  }
  return test;
}

KEYROW_INLINE void finish(const UpdateRowwise& task, const Lane& lane, const RowwiseCarry& carry,
                          float test) {
  const SegmentReader reader(task, lane);
  if (!is_kept(reader, lane, test)) return;
  if (lane.column == 0) *state_of(reader.rows, reader.row) = carry.accumulator;
  for (std::uint32_t column = lane.column; column < reader.rows.pitch; column += lane.step) {
    write_nearest(reader.rows, reader.row, column,
                  column == lane.column
                      ? carry.first.weights
                      : stepped(reader, column, with_decay(reader, column), carry.rate));
  }
}

}  // namespace keyrow::gpu
