// Work on whole single rows.
#pragma once

#include "cpu/kernels/formats.h"

namespace keyrow::cpu::KEYROW_ISA {

KEYROW_INLINE void reset_state(const RowsView& rows, RowId id) {
  float* state = rows.state + id * rows.state_width;
  for_columns(rows.state_width, [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
    store(state + column, math::splat<typename L::F>(rows.initial_state));
  });
}

inline void initialize(const RowsView& shared_rows, const math::InitialRule& shared_rule,
                       const Key* keys, const RowId* ids, std::size_t count) {
  const RowsView rows = shared_rows;
  const math::InitialRule rule = shared_rule;
  with_format(rows.dtype, [&]<class Format>(Format) {
    for (std::size_t i = 0; i < count; ++i) {
      // Recycled rows are scattered in memory, so prefetch them.
      const RowId coming = ids[lesser(i + 8, count - 1)];
      prefetch(row_at<Format>(rows, coming), lesser(rows.dim * 4, 256), false);
      prefetch(rows.state + coming * rows.state_width, lesser(rows.state_width * 4, 256), false);
      auto* row = row_at<Format>(rows, ids[i]);
      const std::uint64_t stream = math::row_stream(rule.seed, keys[i]);
      for_columns(rows.dim, [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
        Format::template write_nearest<L>(
            row + column, math::initial_value<L>(rule, stream, L::columns_from(column)));
      });
      reset_state(rows, ids[i]);
    }
  });
}

inline void write(const RowsView& rows, RowId id, const float* values) {
  with_format(rows.dtype, [&]<class Format>(Format) {
    auto* row = row_at<Format>(rows, id);
    for_columns(rows.dim, [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
      Format::template write_nearest<L>(row + column, load<typename L::F>(values + column));
    });
  });
  const float* state = rows.state + id * rows.state_width;
  FiniteTest test;
  for_columns(rows.state_width, [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
    test.add<L>(load<typename L::F>(state + column));
  });
  if (!test.passed()) reset_state(rows, id);
}

inline float dot(const RowsView& rows, RowId id, const float* values) {
  return with_format(rows.dtype, [&]<class Format>(Format) {
    const auto* row = row_at<Format>(rows, id);
    return reduce_columns(rows.dim, [&]<class L>(L, std::size_t column) KEYROW_INLINE_LAMBDA {
      return Format::template read<L>(row + column) * load<typename L::F>(values + column);
    });
  });
}

}  // namespace keyrow::cpu::KEYROW_ISA
