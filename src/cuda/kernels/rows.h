// Reading and writing the parts of single rows, by key.
#pragma once

#include "cuda/kernels/quads.h"
#include "cuda/kernels/set.h"
#include "cuda/tasks/rows.h"

namespace keyrow::gpu {

// Copies one of each kind of state, or a row as it is stored, between padded and dense form.
template <bool kWrites, class Element>
KEYROW_INLINE void move_columns(const RowsView& rows, const Lane& lane, Element* padded,
                                Element* dense) {
  for (std::uint32_t column = lane.column; column < rows.pitch; column += lane.step) {
    if constexpr (kWrites) {
      store(padded + column, load_within(dense, column, rows.dim));
    } else {
      store_within(dense, column, rows.dim, load(padded + column));
    }
  }
}

template <bool kWrites>
KEYROW_INLINE void move_part(const RowAccess& task, const Lane& lane, RowId row, void* data) {
  const RowsView& rows = task.table.rows;
  const std::size_t first = lane.item * task.stride;
  float* floats = static_cast<float*>(data) + (task.part == RowPart::kStored ? 0 : first);
  if (task.part == RowPart::kValues) {
    for (std::uint32_t column = lane.column; column < rows.pitch; column += lane.step) {
      if constexpr (kWrites) {
        write_nearest(rows, row, column, load_within(floats, column, rows.dim));
      } else {
        store_within(floats, column, rows.dim, read(rows, row, column));
      }
    }
  } else if (task.part == RowPart::kStored && rows.dtype == RowType::kFloat32) {
    move_columns<kWrites>(rows, lane, values_of<float>(rows, row), floats + first);
  } else if (task.part == RowPart::kStored) {
    move_columns<kWrites>(rows, lane, values_of<std::uint16_t>(rows, row),
                          static_cast<std::uint16_t*>(data) + first);
  } else if (rows.state_pitch != 1) {
    for (std::uint32_t s = 0; s * rows.pitch < rows.state_pitch; ++s) {
      move_columns<kWrites>(rows, lane, state_of(rows, row) + s * rows.pitch,
                            floats + s * rows.dim);
    }
  } else if (lane.column == 0) {
    *(kWrites ? state_of(rows, row) : floats) = *(kWrites ? floats : state_of(rows, row));
  }
}

KEYROW_INLINE void run(const ReadRows& task, std::size_t thread) {
  const Lane lane(thread, task.shift);
  const SetView& set = task.table.keys;
  const Key key = task.keys[lane.item];
  const RowId row = find(set, key);
  if (task.part != RowPart::kUsage) return move_part<false>(task, lane, row, task.data);
  if (lane.column != 0) return;
  const Usage usage = set.usage[row];
  static_cast<KeyUsage*>(task.data)[lane.item] = {
      key, static_cast<std::int64_t>(usage.count),
      static_cast<std::int64_t>(set.clock - usage.last)};
}

KEYROW_INLINE void run(const WriteRows& task, std::size_t thread) {
  const Lane lane(thread, task.shift);
  const SetView& set = task.table.keys;
  const RowId row = find(set, task.keys[lane.item]);
  if (set.members[row].mark != lane.item + 1) return;
  if (lane.column == 0) note_change(set.saved, row);
  if (task.part != RowPart::kUsage) {
    return move_part<true>(task, lane, row, const_cast<void*>(task.data));
  }
  if (lane.column != 0) return;
  const KeyUsage usage =
      task.data != nullptr ? static_cast<const KeyUsage*>(task.data)[lane.item] : KeyUsage{};
  const auto age = static_cast<std::uint64_t>(usage.age);
  set.usage[row] = {static_cast<std::uint64_t>(usage.count),
                    set.clock - (age < kOldestAge ? age : kOldestAge)};
}

// Carries the row, or kNoRow if a later duplicate of the key handles it.
KEYROW_INLINE RowId carry_of(const ResetBadState& /*task*/) { return kNoRow; }

KEYROW_INLINE float partial_sum(const ResetBadState& task, const Lane& lane, RowId& carry) {
  const RowsView& rows = task.table.rows;
  const RowId row = find(task.table.keys, task.keys[lane.item]);
  if (task.table.keys.members[row].mark != lane.item + 1) return 0;
  carry = row;
  float test = 0;
  for (std::uint32_t at = lane.column / 4; at < rows.state_pitch; at += lane.step / 4) {
    test += math::zero_if_finite(state_of(rows, row)[at]);
  }
  return test;
}

KEYROW_INLINE void finish(const ResetBadState& task, const Lane& lane, RowId row, float test) {
  const RowsView& rows = task.table.rows;
  if (test == 0) return;
  for (std::uint32_t at = lane.column / 4; at < rows.state_pitch; at += lane.step / 4) {
    state_of(rows, row)[at] = rows.initial_state;
  }
}

KEYROW_INLINE void run(const FindBadValue& task, std::size_t i) {
  const float value = task.values[i / task.columns * task.stride + i % task.columns];
  if (!stays_finite(value, task.dtype)) atomic(*task.first).fetch_max(~std::uint64_t{i}, kRelaxed);
}

}  // namespace keyrow::gpu
