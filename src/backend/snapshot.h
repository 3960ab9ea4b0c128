// The pieces in which a table is copied out of a store and into one, on any device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "keyrow/snapshot.h"

namespace keyrow {

// A table's two sets of keys: those with a row, and those that wait for admission.
enum class KeyKind : std::uint8_t { kRows, kWaiting };

// What is kept for a key: a row in the row type, StateLayout::width floats, a KeyUsage.
enum class Field : std::uint8_t { kRow, kState, kUsage };

// Some keys with their fields. A field that is left empty gets the value that a new key has.
struct Slice {
  KeyKind key_kind;
  std::span<const Key> keys;  // Distinct, and not the padding key.
  std::span<const std::byte> rows = {};
  std::span<const float> state = {};
  std::span<const KeyUsage> usage = {};
};

struct StoreTotals {
  TableStats stats;
  std::uint64_t waiting;
  std::uint64_t removals;  // Of rows, ever.
  std::uint64_t clock;     // Rises with each step that ages the table.
};

}  // namespace keyrow
