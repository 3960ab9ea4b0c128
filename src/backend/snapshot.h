// The pieces in which a table is copied out of a store and into one, on any device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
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

// Reads bytes of a slice's rows or state, from this offset on. Several threads may call it at once.
using FieldReader = std::function<void(std::uint64_t offset, std::span<char> bytes)>;

// Does what Store::put() does, but has the rows and any state read straight into their places.
using Appender =
    std::function<void(const Slice& slice, const FieldReader& rows, const FieldReader& state)>;

struct StoreTotals {
  TableStats stats;
  std::uint64_t waiting;
  std::uint64_t removals;  // Of rows, ever.
  std::uint64_t clock;     // Rises with each step that ages the table.
};

}  // namespace keyrow
