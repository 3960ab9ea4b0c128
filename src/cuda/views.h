// The plain views of GPU memory that kernels work on.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/faults.h"
#include "base/inline.h"
#include "keyrow/options.h"
#include "math/initial.h"

namespace keyrow::gpu {

// A member's number in its set, which in a table is its row. 0 belongs to no key.
using RowId = std::uint32_t;
constexpr RowId kNoRow = 0;

// The tag says what a slot holds, so no key is reserved: nothing, a row, a tombstone or, between
// two kernels, the number of the Miss that has claimed it.
struct alignas(16) Slot {
  Key key;
  std::uint64_t tag;
};
constexpr std::uint64_t kEmpty = 0;
constexpr std::uint64_t kTombstone = std::uint64_t{1} << 32;
constexpr std::uint64_t kClaimed = std::uint64_t{1} << 33;

struct Member {
  Key key;
  std::uint64_t join_epoch;  // The set's epoch when it joined; 0 if there is no such member.
  // The free list: a set of n members next hands out members[n + 1].spare, or n + 1 if that is 0.
  RowId spare;
  std::uint32_t mark;  // Scratch; 0 between calls.
};

struct alignas(16) Usage {
  std::uint64_t count;
  std::uint64_t last;  // The clock at the latest use; 0 if there is no such member.
};

// Older members are taken to be this old, so that a rank fits 64 bits.
constexpr std::uint64_t kOldestAge = std::uint64_t{1} << 62;

// A set's counters in GPU memory. They only rise.
struct Counters {
  std::uint64_t inserts;
  std::uint64_t removals;
  std::uint64_t evictions;
  std::uint64_t misses;
  std::uint64_t skipped_updates;
};

// A recent copy of the counters in host memory, from when SetView::promised was `covered`.
struct HostCounters {
  std::uint64_t covered;
  std::uint64_t inserts;
  std::uint64_t removals;
  std::uint64_t skipped_updates;
};

struct SetView {
  Slot* slots;
  std::uint64_t slot_count;
  std::uint64_t salt;
  Member* members;
  Usage* usage;          // Null in a set that never evicts or counts.
  std::uint32_t* saved;  // These three are null or 0 until Store::track().
  Key* removed;
  std::uint64_t log_size;
  Counters* counters;
  HostCounters* mirror;
  std::uint64_t promised;
  std::uint64_t epoch;  // Rises with each call that may remove members.
  std::uint64_t clock;  // Rises with each step.
  // With shortlists: a ring, in which the member of insert n is listed at n % join_count.
  std::uint64_t* joins = nullptr;
  std::uint64_t join_count = 0;
};

// A member in a list. The low half of its epoch tells it from later members with its number.
KEYROW_INLINE std::uint64_t listed(RowId row, std::uint64_t join_epoch) {
  return join_epoch << 32 | row;
}

// Rows and each kind of their state are padded with zeros to `pitch`, a multiple of four elements.
struct RowsView {
  void* values;
  float* state;
  std::uint32_t dim;
  std::uint32_t pitch;
  std::uint32_t state_pitch;  // 0, 1 or a multiple of `pitch`.
  float initial_state;
  RowType dtype;
};

// The keys that wait for admission are a table without columns.
struct TableView {
  SetView keys;
  RowsView rows;
  math::InitialRule initial;
  Key padding;
  bool has_padding;

  KEYROW_INLINE bool pads(Key key) const { return has_padding && key == padding; }
};

struct Ints {
  const void* data;
  bool wide;

  KEYROW_INLINE std::int64_t operator[](std::size_t i) const {
    return wide ? static_cast<const std::int64_t*>(data)[i]
                : static_cast<const std::int32_t*>(data)[i];
  }
};

// One feature's bags. Positions are those in the batch.
struct Bags {
  const std::uint32_t* offsets;  // Null if all have `length` ids.
  const std::uint64_t* ragged;   // With offsets: 0 if each bag has one id.
  std::uint32_t length;
  std::uint32_t count;
  std::uint32_t first;  // The first id.

  KEYROW_INLINE bool one_each() const { return offsets != nullptr ? *ragged == 0 : length == 1; }
  KEYROW_INLINE std::uint32_t start(std::uint32_t bag) const {
    return offsets != nullptr ? offsets[bag] : first + bag * length;
  }
};

// One launch serves many tables or features. Each item takes the threads from its own `first` to
// that of the next.
template <class Item>
struct Runs {
  const Item* items;
  std::uint32_t count;

  KEYROW_INLINE const Item& of(std::size_t thread) const {
    std::uint32_t low = 0;
    for (std::uint32_t size = count; size > 1; size -= size / 2) {
      if (items[low + size / 2].first <= thread) low += size / 2;
    }
    return items[low];
  }
};

// A list that threads append to, in no fixed order.
template <class Item>
struct List {
  Item* items;
  std::uint64_t* size;
};

// A key that may have to join a set.
struct Miss {
  Key key;
  Slot* slot;  // If this one has claimed it.
  std::uint32_t table;
  std::uint32_t position;  // Where its row is wanted; or, when it is counted, its repeats.
  std::uint32_t leader;    // The Miss of the same key that knows the row.
  RowId row;
};

// Bad input that a kernel has found, in host memory. A fault is waiting while the two counts
// differ.
struct Mailbox {
  std::uint64_t posted;
  std::uint64_t taken;
  BagFault fault;
  bool is_index;  // Then `fault` is a position, an index and the number of rows.
};

struct FaultChannel {
  Mailbox* mailbox;
  std::uint64_t* claims;  // In GPU memory: decides which thread may write.
};

}  // namespace keyrow::gpu
