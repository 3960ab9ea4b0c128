// A table's contents, in a form that says nothing of the index, the device or the step number.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "keyrow/snapshot.h"

namespace keyrow {

// A table's two sets of keys.
enum class Members : std::uint8_t { kRows, kWaiting };

// What a member has: a row in the row type, StateLayout::width floats, a KeyUsage.
enum class Field : std::uint8_t { kRow, kState, kUsage };

// Some members with their fields. A field that is empty is that of a new member.
struct Slice {
  Members members;
  std::span<const Key> keys;  // Distinct, and not the padding key.
  std::span<const std::byte> rows = {};
  std::span<const float> state = {};
  std::span<const KeyUsage> usage = {};
};

struct Census {
  TableStats stats;
  std::uint64_t waiting;
  std::uint64_t removals;  // Of rows, ever.
  std::uint64_t clock;     // Rises with each step that ages the table.
};

}  // namespace keyrow
