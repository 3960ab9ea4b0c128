// Which of a table's keys this process holds, when the table is spread over several.
#pragma once

#include "base/random.h"
#include "keyrow/arrays.h"

namespace keyrow {

struct Placement {
  static constexpr int kByKey = -1;

  int rank = 0;
  int ranks = 1;
  int owner = kByKey;  // The rank that holds the whole table, unless it is sharded by key.

  // The hash differs from the index's. Otherwise a shard's keys would crowd a part of its index.
  KEYROW_INLINE int owner_of(Key key) const {
    if (owner != kByKey) return owner;
    return static_cast<int>((derive(0x7368617264, key) >> 32) * ranks >> 32);
  }
  bool holds(Key key) const { return owner_of(key) == rank; }
  bool holds_any() const { return owner == kByKey || owner == rank; }
  // The number of ranks that hold keys, and this rank's position among them.
  int shard_count() const { return owner == kByKey ? ranks : 1; }
  int shard_index() const { return owner == kByKey ? rank : 0; }
};

}  // namespace keyrow
