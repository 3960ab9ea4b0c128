// Counts, marks, lists and erases the members of a set, and reports its counters to the host.
#pragma once

#include "cuda/kernels/set.h"
#include "cuda/tasks/members.h"

namespace keyrow::gpu {

KEYROW_INLINE void run(const CountMissing& task, std::size_t i) {
  const Key key = task.keys[i];
  if (task.table.pads(key)) {
    atomic(*task.first_padding).fetch_max(~std::uint64_t{i}, kRelaxed);
  } else if (find(task.table.keys, key) == kNoRow) {
    increment(*task.missing);
  }
}

KEYROW_INLINE void run(const ContainsKeys& task, std::size_t i) {
  task.found[i] = find(task.set, task.keys[i]) != kNoRow;
}

KEYROW_INLINE void run(const EraseKeys& task, std::size_t i) { erase(task.set, task.keys[i]); }

KEYROW_INLINE void run(const ForgetAdmitted& task, std::size_t i) {
  const Key key = task.keys[i];
  if (task.table.pads(key) || find(task.table.keys, key) != kNoRow) erase(task.waiting, key);
}

KEYROW_INLINE void run(const MarkKeys& task, std::size_t i) {
  const RowId row = find(task.set, task.keys[i]);
  if (row == kNoRow) return;
  if (task.clear) return atomic(task.set.members[row].mark).store(0, kRelaxed);
  atomic(task.set.members[row].mark).fetch_max(static_cast<std::uint32_t>(i + 1), kRelaxed);
}

KEYROW_INLINE void run(const EraseUnmarked& task, std::size_t i) {
  Member& member = task.set.members[i + 1];
  if (member.join_epoch != 0 && member.mark == 0) erase(task.set, member.key);
  member.mark = 0;
}

KEYROW_INLINE void run(const RefillSlots& task, std::size_t i) {
  const Member& member = task.set.members[i + 1];
  if (member.join_epoch == 0) return;
  for (Slot* at = home_of(task.set, member.key);; at = after(task.set, at)) {
    std::uint64_t empty = kEmpty;
    if (!atomic(at->tag).compare_exchange_strong(empty, i + 1, kRelaxed)) continue;
    at->key = member.key;
    return;
  }
}

KEYROW_INLINE void run(const ListKeys& task, std::size_t i) {
  const std::size_t row = task.skipped + i + 1;
  if (task.saved_bits != 0 && (task.set.saved[row] & task.saved_bits) != 0) return;
  if (task.set.members[row].join_epoch != 0) append(task.keys, task.set.members[row].key);
}

KEYROW_INLINE void run(const MarkSaved& task, std::size_t i) { task.set.saved[i + 1] |= task.bit; }

KEYROW_INLINE void run(const ReportCounters& task, std::size_t t) {
  const SetView& set = task.tables[t].keys;
  if (set.mirror == nullptr) return;
  shared_with_host(set.mirror->inserts).store(set.counters->inserts, kRelaxed);
  shared_with_host(set.mirror->removals).store(set.counters->removals, kRelaxed);
  shared_with_host(set.mirror->skipped_updates).store(set.counters->skipped_updates, kRelaxed);
  shared_with_host(set.mirror->covered).store(set.promised, cuda::std::memory_order_release);
}

}  // namespace keyrow::gpu
