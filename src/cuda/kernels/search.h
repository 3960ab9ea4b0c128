// Finds a lookup's keys, and inserts the missing ones.
#pragma once

#include "cuda/kernels/quads.h"
#include "cuda/kernels/set.h"
#include "cuda/tasks/search.h"

namespace keyrow::gpu {

KEYROW_INLINE void run(const FindRows& task, std::size_t i) {
  const Search& search = task.searches.of(i);
  const TableView& table = task.tables[search.table];
  const Key key = task.keys[search.first_key + (i - search.first)];
  if (search.kept != nullptr) search.kept[i - search.first] = key;
  const bool refused = *task.refused != 0;
  const RowId row = refused ? kNoRow : find(table.keys, key);
  task.ids[i] = row;
  if (row != kNoRow || refused || table.pads(key)) return;
  if (search.on_miss == OnMiss::kCount) increment(table.keys.counters->misses);
  if (search.on_miss == OnMiss::kInsert) {
    append(task.misses, Miss{key, nullptr, search.table, static_cast<std::uint32_t>(i), 0, kNoRow});
  }
}

KEYROW_INLINE std::size_t limit(const ClaimSlots& task) { return *task.misses.size; }

// A slot is claimed with the number of a Miss, whose key is already in memory. So one 64-bit swap
// publishes a key of any value, and a thread that loses it can see at once which key has won.
KEYROW_INLINE void run(const ClaimSlots& task, std::size_t m) {
  Miss& miss = task.misses.items[m];
  const SetView& set = task.tables[miss.table].keys;
  const Key key = miss.key;
  miss.leader = static_cast<std::uint32_t>(m);
  for (Slot* at = home_of(set, key);; at = after(set, at)) {
    std::uint64_t tag = atomic(at->tag).load(kRelaxed);
    if (tag == kEmpty && atomic(at->tag).compare_exchange_strong(tag, kClaimed | m, kRelaxed)) {
      miss.slot = at;
      miss.row = join(set, key, task.counts != nullptr ? task.counts[m] : 0);
      return;
    }
    const auto number = static_cast<std::uint32_t>(tag);
    if (tag >= kClaimed && task.misses.items[number].key == key) {
      miss.leader = number;
      return;
    }
    if (tag < kTombstone && at->key == key) {
      miss.row = number;
      return;
    }
  }
}

KEYROW_INLINE std::size_t limit(const FinishInserts& task) {
  return *task.misses.size << task.shift;
}

KEYROW_INLINE void run(const FinishInserts& task, std::size_t thread) {
  const Lane lane(thread, task.shift);
  const Miss miss = task.misses.items[lane.item];
  if (lane.column == 0 && task.ids != nullptr) {
    task.ids[miss.position] = task.misses.items[miss.leader].row;
  }
  if (miss.slot == nullptr) return;
  const TableView& table = task.tables[miss.table];
  const RowsView& rows = table.rows;
  for (std::uint32_t column = lane.column; column < rows.pitch; column += lane.step) {
    write_nearest(rows, miss.row, column, first_values(table, miss.key, column));
  }
  const float initial = rows.initial_state;
  for (std::uint32_t column = lane.column; column + 4 <= rows.state_pitch; column += lane.step) {
    store(state_of(rows, miss.row) + column, Quad<float>{{initial, initial, initial, initial}});
  }
  if (lane.column != 0) return;
  if (rows.state_pitch == 1) *state_of(rows, miss.row) = initial;
  *miss.slot = {miss.key, miss.row};
}

}  // namespace keyrow::gpu
