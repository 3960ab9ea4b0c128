// Evicts the members that have expired, and those of the lowest ranks, found by a radix select.
#pragma once

#include "cuda/kernels/set.h"
#include "cuda/tasks/eviction.h"

namespace keyrow::gpu {

KEYROW_INLINE void evict(const SetView& set, std::size_t row) {
  erase(set, set.members[row].key);
  increment(set.counters->evictions);
}

// The calendar's step in which a member expires, or `steps` if there is none.
KEYROW_INLINE std::uint64_t expiry_of(const FileExpiries& task, std::size_t row) {
  const std::uint64_t last = task.usage[row].last;
  if (last < task.oldest_kept) return last == 0 ? task.steps : 0;
  return last - task.oldest_kept + 1 < task.steps ? last - task.oldest_kept + 1 : task.steps;
}

KEYROW_INLINE void run(const CountExpiries& task, std::size_t thread) {
  const std::uint64_t step = expiry_of(task, thread + 1);
  if (step < task.steps) increment(task.starts[step]);
}

// Before it, `starts` holds the ends.
KEYROW_INLINE void run(const ListExpiries& task, std::size_t thread) {
  const std::uint64_t step = expiry_of(task, thread + 1);
  if (step < task.steps) task.rows[decrement(task.starts[step])] = static_cast<RowId>(thread + 1);
}

KEYROW_INLINE void run(const EvictExpired& task, std::size_t thread) {
  const ExpirySet& target = task.targets.of(thread);
  const bool reads_all = target.due == nullptr;
  const std::size_t end = reads_all ? std::size_t{target.capacity} + 1 : target.due[1];
  for (std::size_t i = thread - target.first + (reads_all ? 1 : target.due[0]); i < end;
       i += target.threads) {
    const std::size_t row = reads_all ? i : target.rows[i];
    const std::uint64_t last = target.set.usage[row].last;
    if (last != 0 && last < target.oldest_kept) evict(target.set, row);
  }
}

KEYROW_INLINE void run(const StartSelection& task, std::size_t t) {
  const EvictionSet& target = task.targets[t];
  const Counters& counters = *target.set.counters;
  if (target.to.words != nullptr) {
    *target.to.list().size = 0;
    target.to.first_join() = counters.inserts;
    target.selection->wanted = target.wanted;
  } else if (counters.inserts - counters.removals > target.wanted) {
    target.selection->wanted = counters.inserts - counters.removals - target.wanted;
  } else {
    return;
  }
  target.selection->selects = target.selection->searching = true;
}

// Calls visit(row, usage) for this thread's share of the members to select from. Others may be
// evicting theirs, and a number can be listed for several members, of which only one is there.
template <class Visit>
KEYROW_INLINE void for_members(const EvictionSet& target, std::size_t thread, const Visit& visit) {
  const SetView& set = target.set;
  const bool reads_all = target.from.words == nullptr;
  const std::size_t length = reads_all ? target.capacity : *target.from.list().size;
  const std::size_t end =
      reads_all ? length : length + set.counters->inserts - target.from.first_join();
  for (std::size_t i = thread - target.first; i < end; i += target.threads) {
    auto row = static_cast<RowId>(i + 1);
    if (!reads_all) {
      const std::uint64_t entry =
          i < length ? target.from.list().items[i]
                     : set.joins[(target.from.first_join() + i - length) % set.join_count];
      row = static_cast<RowId>(entry);
      const std::uint64_t epoch = atomic(set.members[row].join_epoch).load(kRelaxed);
      if (epoch == 0 || listed(row, epoch) != entry) continue;
    }
    const Usage usage = set.usage[row];
    if (usage.last != 0) visit(row, usage);
  }
}

KEYROW_INLINE std::uint64_t rank_of(const EvictionSet& target, const Usage& usage, std::size_t row,
                                    int field) {
  if (field == 0) return target.by_count ? usage.count : 0;
  if (field == 1) return 2 * (usage.last - target.horizon) + (usage.count > 0 ? 1 : 0);
  return static_cast<std::uint64_t>(target.set.members[row].key) ^ std::uint64_t{1} << 63;
}

// Compares the bytes of the member's rank that are chosen so far with the prefix, like memcmp.
KEYROW_INLINE int compare(const EvictionSet& target, const Usage& usage, std::size_t row) {
  const Selection& selection = *target.selection;
  for (int field = 0; field < kRankFields; ++field) {
    if (selection.mask[field] == 0) continue;
    const std::uint64_t rank = rank_of(target, usage, row, field) & selection.mask[field];
    if (rank != selection.prefix[field]) return rank < selection.prefix[field] ? -1 : 1;
  }
  return 0;
}

// Most members share their high bytes, so a thread adds up each run of equal ones itself.
KEYROW_INLINE void run(const CountRanks& task, std::size_t thread) {
  const EvictionSet& target = task.targets.of(thread);
  if (!target.selection->searching) return;
  std::uint32_t* histogram = target.selection->histogram[thread / 32 % Selection::kCopies];
  std::uint32_t byte = 0;
  std::uint32_t count = 0;
  for_members(target, thread, [&](RowId row, const Usage& usage) {
    if (compare(target, usage, row) != 0) return;
    const std::uint32_t next = rank_of(target, usage, row, task.field) >> task.bit & 0xff;
    if (next != byte && count > 0) atomic(histogram[byte]).fetch_add(count, kRelaxed);
    count = next == byte ? count + 1 : 1;
    byte = next;
  });
  if (count > 0) atomic(histogram[byte]).fetch_add(count, kRelaxed);
}

// Each thread adds up the copies of one bin. The last to arrive chooses.
KEYROW_INLINE void run(const ChooseByte& task, std::size_t thread) {
  Selection& selection = *task.targets.items[thread / 256].selection;
  if (!selection.searching) return;
  std::uint32_t total = 0;
  for (auto& histogram : selection.histogram) {
    total += histogram[thread % 256];
    histogram[thread % 256] = 0;
  }
  selection.totals[thread % 256] = total;
  if (atomic(selection.arrivals).fetch_add(1, cuda::std::memory_order_acq_rel) % 256 != 255) return;

  std::uint64_t byte = 0;
  std::uint64_t wanted = selection.wanted;
  while (byte < 255 && selection.totals[byte] < wanted) wanted -= selection.totals[byte++];
  selection.wanted = wanted;
  selection.prefix[task.field] |= byte << task.bit;
  selection.mask[task.field] |= std::uint64_t{0xff} << task.bit;
  selection.searching = selection.totals[byte] != wanted;
}

KEYROW_INLINE void run(const TakeSelected& task, std::size_t thread) {
  const EvictionSet& target = task.targets.of(thread);
  if (!target.selection->selects) return;
  for_members(target, thread, [&](RowId row, const Usage& usage) {
    if (compare(target, usage, row) > 0) return;
    if (target.to.words == nullptr) return evict(target.set, row);
    append(target.to.list(), listed(row, target.set.members[row].join_epoch));
  });
}

}  // namespace keyrow::gpu
