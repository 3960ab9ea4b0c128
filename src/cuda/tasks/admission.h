// The arguments of the kernels that count uses and admit keys.
//
// Each table has two views in `tables`: its own, then its waiting keys'.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/views.h"

namespace keyrow::gpu {

struct Uses {
  std::size_t first;
  const RowId* ids;
  const Key* keys;               // Null unless the table makes keys wait.
  const std::uint32_t* repeats;  // May be null.
  const std::uint64_t* refused;
  std::uint64_t epoch;
  std::uint32_t table;
};

struct CountUses {
  Runs<Uses> uses;
  const TableView* tables;
  List<Miss> waiting;
};

struct CountWaiting {
  const TableView* tables;
  List<Miss> waiting;
};

struct AdmitKeys {
  const TableView* tables;
  const std::uint64_t* min_counts;  // By view.
  List<Miss> waiting;
  List<Miss> admitted;
  std::uint64_t* counts;
};

}  // namespace keyrow::gpu
