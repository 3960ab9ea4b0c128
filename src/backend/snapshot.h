// A table's contents, in a form that says nothing of the index, the device or the step number.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/region.h"
#include "keyrow/table.h"

namespace keyrow {

struct KeyUsage {
  Key key;
  std::int64_t count;
  std::int64_t age;  // Steps since it was last touched.
};

struct Snapshot {
  std::span<const Key> keys;          // Strictly ascending.
  std::span<const std::byte> rows;    // One per key, in the table's row type.
  std::span<const KeyUsage> usage;    // One per key, or none.
  std::span<const KeyUsage> waiting;  // Strictly ascending by key.
  std::uint64_t seed = 0;
  TableStats counters;  // Of these, `rows` and `bytes` are not read.
};

// The optimizer's state of a table.
struct StateSnapshot {
  std::span<const Key> keys;      // Strictly ascending.
  std::span<const float> values;  // StateLayout::width per key.
  std::uint64_t steps = 0;
};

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

// A snapshot together with its memory.
template <class View>
struct Owned {
  View view;
  std::vector<Region> memory;

  template <class T>
  std::span<T> allocate(std::size_t count) {
    expect_memory(count * sizeof(T));
    return {memory.emplace_back(count * sizeof(T) + 1).template data<T>(), count};
  }
};

}  // namespace keyrow
