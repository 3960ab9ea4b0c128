// Copies of a table, and of its optimizer state, in host memory.
//
//   const Snapshot best = take_snapshot(table, optimizer);
//   ...                               // more training
//   restore(table, optimizer, best);  // it goes on as it would have from `best`, bit for bit
//
// A snapshot is one consistent cut, without pending gradients, and restores on any device. Its
// arrays are views: those that Keyrow returns live as long as `owner` or a copy of it, and you may
// fill a snapshot with views of your own memory.
//
// The calls that take an optimizer throw std::logic_error unless it is the table's present one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "keyrow/optimizer.h"
#include "keyrow/table.h"

namespace keyrow {

// What admission and eviction know of a key.
struct KeyUsage {
  Key key;
  std::int64_t count;  // How often it has occurred.
  std::int64_t age;    // Steps since it last did.
};

struct TableSnapshot {
  std::span<const Key> keys;  // Strictly ascending.
  RowType dtype = RowType::kFloat32;
  std::span<const std::byte> rows;    // `dim` elements of `dtype` for each key.
  std::span<const KeyUsage> usage;    // One for each key; or none, if the table does not evict.
  std::span<const KeyUsage> waiting;  // The keys that wait for admission, strictly ascending.
  std::uint64_t seed = 0;
  TableStats counters;  // Only `inserts`, `evictions` and `misses` are restored.
  std::shared_ptr<const void> owner = nullptr;
};

// One table's optimizer state. docs/checkpoint-format.md lists the rules and their columns.
struct OptimizerSnapshot {
  std::span<const Key> keys;      // Strictly ascending. None for SGD, which has no state.
  std::span<const float> values;  // A row of state for each key.
  std::uint64_t steps = 0;
  float initial = 0;           // The value at which a new row's state starts.
  std::string_view rule = {};  // Such as "adam". If it is empty, only the width of a row must fit.
  std::shared_ptr<const void> owner = nullptr;
};

struct Snapshot {
  TableSnapshot table;
  OptimizerSnapshot optimizer;
};

Snapshot take_snapshot(const Table& table, const Optimizer& optimizer);

// Leaves the table with exactly the snapshot's keys, rows, counts, seed and state, and no pending
// gradient. Its other options stay, as does the optimizer's rule. Throws std::invalid_argument if
// the dim, the dtype or the kind of rule differs. Should memory run out between the rows and the
// state, the table throws std::logic_error until a restore or a load succeeds.
void restore(const Table& table, const Optimizer& optimizer, const Snapshot& snapshot);

// The two halves on their own, which may be restored in either order. Pending gradients stay.

TableSnapshot take_snapshot(const Table& table);
// Keys that the table already had keep their optimizer state.
void restore(const Table& table, const TableSnapshot& snapshot);

OptimizerSnapshot take_optimizer_snapshot(const Table& table, const Optimizer& optimizer);
// A key without a row gets one. Rows that the snapshot lacks get fresh state.
void restore(const Table& table, const Optimizer& optimizer, const OptimizerSnapshot& snapshot);

// These throw if restore() would refuse the snapshot, so that several tables can change together.
void check_snapshot(const Table& table, const TableSnapshot& snapshot);
void check_snapshot(const Table& table, const Optimizer& optimizer,
                    const OptimizerSnapshot& snapshot);

// The rows beyond max_rows, which a restore or a load may leave and the next step evicts.
std::uint64_t rows_over_limit(const Table& table);

}  // namespace keyrow
