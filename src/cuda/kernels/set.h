// One thread's operations on a set of keys: linear probing over 16-byte slots.
//
// The host keeps some slots empty, so every probe ends. A kernel either adds members or removes
// them, never both.
#pragma once

#include "base/random.h"
#include "cuda/kernels/atomics.h"

namespace keyrow::gpu {

KEYROW_INLINE Slot* home_of(const SetView& set, Key key) {
  const std::uint64_t hash = mix64(static_cast<std::uint64_t>(key) ^ set.salt);
  return set.slots + static_cast<std::uint64_t>(__uint128_t{hash} * set.slot_count >> 64);
}

KEYROW_INLINE Slot* after(const SetView& set, Slot* slot) {
  return slot + 1 == set.slots + set.slot_count ? set.slots : slot + 1;
}

// For kernels that change no slot of this set.
KEYROW_INLINE RowId find(const SetView& set, Key key) {
  for (Slot* at = home_of(set, key);; at = after(set, at)) {
    const Slot slot = *at;
    if (slot.tag == kEmpty || (slot.key == key && slot.tag != kTombstone)) {
      return static_cast<RowId>(slot.tag);
    }
  }
}

KEYROW_INLINE void note_change(std::uint32_t* saved, RowId row) {
  if (saved != nullptr) atomic(saved[row]).store(0, kRelaxed);
}

// The numbers that are not in use form a stack, which lies in `spare` from the set's size upward.
KEYROW_INLINE RowId join(const SetView& set, Key key, std::uint64_t count) {
  const std::uint64_t insert = increment(set.counters->inserts);
  const std::uint64_t place = insert - set.counters->removals + 1;
  const RowId spare = set.members[place].spare;
  const RowId row = spare != kNoRow ? spare : static_cast<RowId>(place);
  set.members[row].key = key;
  set.members[row].join_epoch = set.epoch;
  if (set.usage != nullptr) set.usage[row] = {count, set.clock};
  note_change(set.saved, row);
  // Two threads meet here only if the ring overflows, and then it is not read.
  if (set.joins != nullptr)
    atomic(set.joins[insert % set.join_count]).store(listed(row, set.epoch), kRelaxed);
  return row;
}

// Of several threads with the same key, one gets true.
KEYROW_INLINE bool erase(const SetView& set, Key key) {
  for (Slot* at = home_of(set, key);; at = after(set, at)) {
    std::uint64_t tag = atomic(at->tag).load(kRelaxed);
    if (tag == kEmpty) return false;
    if (tag == kTombstone || at->key != key) continue;
    const auto row = static_cast<RowId>(tag);
    if (!atomic(at->tag).compare_exchange_strong(tag, kTombstone, kRelaxed)) return false;
    atomic(set.members[row].join_epoch).store(0, kRelaxed);
    if (set.usage != nullptr) set.usage[row].last = 0;
    const std::uint64_t number = increment(set.counters->removals);
    set.members[set.counters->inserts - number].spare = row;
    // Two threads meet here only if the log overflows, and then it is not read.
    if (set.log_size > 0) atomic(set.removed[number % set.log_size]).store(key, kRelaxed);
    return true;
  }
}

KEYROW_INLINE void touch(const SetView& set, RowId row, std::uint32_t repeats) {
  if (set.usage == nullptr) return;
  if (repeats > 0) atomic(set.usage[row].count).fetch_add(repeats, kRelaxed);
  const Peers peers(set.usage + row);
  if (!peers.leads()) return;
  atomic(set.usage[row].count).fetch_add(peers.count(), kRelaxed);
  atomic(set.usage[row].last).store(set.clock, kRelaxed);
  note_change(set.saved, row);
}

// Whether this is still the member that a lookup at `epoch` found.
KEYROW_INLINE bool has_stayed(const Member& member, std::uint64_t epoch) {
  return member.join_epoch != 0 && member.join_epoch <= epoch;
}

}  // namespace keyrow::gpu
