// The arguments of the kernels that count, mark, list and erase the members of a set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/views.h"

namespace keyrow::gpu {

struct CountMissing {
  TableView table;
  Ints keys;
  std::uint64_t* missing;
  std::uint64_t* first_padding;  // Gets ~position of the first padding key.
};

struct ContainsKeys {
  SetView set;
  Ints keys;
  bool* found;
};

struct EraseKeys {
  SetView set;
  Ints keys;
};

// Takes the table's padding key, and those that have a row, out of `waiting`.
struct ForgetAdmitted {
  TableView table;
  SetView waiting;
  Ints keys;
};

struct MarkKeys {
  SetView set;
  Ints keys;
  bool clear;  // Or else a member's mark becomes 1 + the last position of its key.
};

// These four run over a set's members.
struct EraseUnmarked {
  SetView set;
};
struct RefillSlots {
  SetView set;
};
struct ListKeys {
  SetView set;
  List<Key> keys;
  std::size_t skipped = 0;
  std::uint32_t saved_bits = 0;
};
struct MarkSaved {
  SetView set;
  std::uint32_t bit;
};

struct ReportCounters {
  const TableView* tables;
};

}  // namespace keyrow::gpu
