// Which of a table's keys this process holds, when the table is spread over several.
#pragma once

#include "base/random.h"
#include "keyrow/arrays.h"

namespace keyrow {

struct Share {
  static constexpr int kByKey = -1;

  int rank = 0;
  int ranks = 1;
  int owner = kByKey;  // Of the whole table.

  // The hash is not that of any index, which would otherwise fill only a part of its range.
  int owner_of(Key key) const {
    if (owner != kByKey) return owner;
    return static_cast<int>((derive(0x7368617264, key) >> 32) * ranks >> 32);
  }
  bool holds(Key key) const { return owner_of(key) == rank; }
  bool holds_any() const { return owner == kByKey || owner == rank; }
  // How many ranks hold keys, and which of those this one is.
  int holders() const { return owner == kByKey ? ranks : 1; }
  int place() const { return owner == kByKey ? rank : 0; }
};

}  // namespace keyrow
