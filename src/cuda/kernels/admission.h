// Counts the uses of keys, and admits those that have occurred often enough.
#pragma once

#include "cuda/kernels/set.h"
#include "cuda/tasks/admission.h"

namespace keyrow::gpu {

KEYROW_INLINE void run(const CountUses& task, std::size_t thread) {
  const Uses& uses = task.uses.of(thread);
  const TableView& table = task.tables[uses.table];
  const std::size_t i = thread - uses.first;
  const std::uint32_t repeats = uses.repeats != nullptr ? uses.repeats[i] : 0;
  if (const RowId row = uses.ids[i]; row != kNoRow) {
    const bool same = uses.epoch == table.keys.epoch;
    if (same || has_stayed(table.keys.members[row], uses.epoch)) touch(table.keys, row, repeats);
    return;
  }
  if (uses.keys == nullptr || *uses.refused != 0 || table.pads(uses.keys[i])) return;
  // It had no row at its lookup, but may have got one since.
  if (const RowId row = find(table.keys, uses.keys[i]); row != kNoRow)
    return touch(table.keys, row, repeats);
  append(task.waiting, Miss{uses.keys[i], nullptr, uses.table + 1, repeats, 0, kNoRow});
}

KEYROW_INLINE std::size_t limit(const CountWaiting& task) { return *task.waiting.size; }

KEYROW_INLINE void run(const CountWaiting& task, std::size_t m) {
  const Miss& miss = task.waiting.items[m];
  touch(task.tables[miss.table].keys, task.waiting.items[miss.leader].row, miss.position);
}

KEYROW_INLINE std::size_t limit(const AdmitKeys& task) { return *task.waiting.size; }

KEYROW_INLINE void run(const AdmitKeys& task, std::size_t m) {
  const Miss& miss = task.waiting.items[m];
  if (miss.leader != m) return;
  const SetView& waiting = task.tables[miss.table].keys;
  const std::uint64_t count = waiting.usage[miss.row].count;
  if (count < task.min_counts[miss.table] || !erase(waiting, miss.key)) return;
  task.counts[append(task.admitted, Miss{miss.key, nullptr, miss.table - 1, 0, 0, kNoRow})] = count;
}

}  // namespace keyrow::gpu
