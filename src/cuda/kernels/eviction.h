// Evicts the members that have expired, and those of the lowest ranks, found by a radix select.
#pragma once

#include "cuda/kernels/set.h"
#include "cuda/tasks/eviction.h"

namespace keyrow::gpu {

KEYROW_INLINE void evict(const SetView& set, std::size_t row) {
  erase(set, set.members[row].key);
  increment(set.counters->evictions);
}

KEYROW_INLINE void run(const EvictExpired& task, std::size_t thread) {
  const EvictionSet& target = task.targets.of(thread);
  if (target.oldest_kept <= target.horizon) return;
  for (std::size_t row = thread - target.first + 1; row <= target.capacity; row += target.threads) {
    const std::uint64_t last = target.set.usage[row].last;
    if (last != 0 && last < target.oldest_kept) evict(target.set, row);
  }
}

KEYROW_INLINE void run(const StartSelection& task, std::size_t t) {
  const EvictionSet& target = task.targets[t];
  const std::uint64_t size = target.set.counters->inserts - target.set.counters->removals;
  if (size <= target.max_members) return;
  target.selection->wanted = size - target.max_members;
  target.selection->evicts = target.selection->searching = true;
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
  for (std::size_t row = thread - target.first + 1; row <= target.capacity; row += target.threads) {
    const Usage usage = target.set.usage[row];
    if (usage.last == 0 || compare(target, usage, row) != 0) continue;
    const std::uint32_t next = rank_of(target, usage, row, task.field) >> task.bit & 0xff;
    if (next != byte && count > 0) atomic(histogram[byte]).fetch_add(count, kRelaxed);
    count = next == byte ? count + 1 : 1;
    byte = next;
  }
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

KEYROW_INLINE void run(const EvictSelected& task, std::size_t thread) {
  const EvictionSet& target = task.targets.of(thread);
  if (!target.selection->evicts) return;
  for (std::size_t row = thread - target.first + 1; row <= target.capacity; row += target.threads) {
    const Usage usage = target.set.usage[row];
    if (usage.last != 0 && compare(target, usage, row) <= 0) evict(target.set, row);
  }
}

}  // namespace keyrow::gpu
