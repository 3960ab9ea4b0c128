// The arguments of the kernels that find a lookup's keys, and insert the missing ones.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/views.h"

namespace keyrow::gpu {

enum class OnMiss : std::uint8_t { kNothing, kCount, kInsert };

struct Search {
  std::size_t first;
  std::size_t first_key;
  Key* kept;  // Gets a copy of the keys, unless null.
  std::uint32_t table;
  OnMiss on_miss;
};

struct FindRows {
  Runs<Search> searches;
  const TableView* tables;
  Ints keys;
  const std::uint64_t* refused;  // If set, all are kNoRow and nothing else happens.
  RowId* ids;
  List<Miss> misses;
};

struct ClaimSlots {
  const TableView* tables;
  List<Miss> misses;
  const std::uint64_t* counts;  // A new member's first count, by Miss; or null for 0.
};

// Completes the claimed slots, gives new rows their first values, and hands each Miss its row.
struct FinishInserts {
  const TableView* tables;
  List<Miss> misses;
  RowId* ids;  // May be null.
  int shift;
};

}  // namespace keyrow::gpu
