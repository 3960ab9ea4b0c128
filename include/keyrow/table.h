// A table maps any 64-bit key to its own row and grows as keys arrive.
//
// Training takes three calls:
//
//   Plan plan = lookup(features, batch, output);   // lookup.h: finds or inserts rows, pools them
//   backward(plan, {gradient});                    // lookup.h: keeps the gradient; no row changes
//   optimizer.step();                              // optimizer.h: one update per touched key
//
// Every call is thread-safe. Calls that only read a table run at the same time; calls that change
// it take turns. A call that throws (see errors.h) has changed nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "keyrow/arrays.h"
#include "keyrow/device.h"
#include "keyrow/options.h"

namespace keyrow {

struct TableStats {
  std::uint64_t rows = 0;
  std::uint64_t bytes = 0;      // Held for rows, optimizer state and the index.
  std::uint64_t inserts = 0;    // Rows ever made.
  std::uint64_t evictions = 0;  // Rows ever removed, other than by erase().
  std::uint64_t misses = 0;     // Ids that a lookup read as zeros since they had no row.
  // Updates of a row that were left out, since it or its optimizer state would not have been
  // finite. Unlike the other counts, it is neither saved nor changed by a load.
  std::uint64_t skipped_updates = 0;
};

struct TableState;

// A handle: copies refer to the same table, which lives as long as any of them.
class Table {
 public:
  explicit Table(const TableOptions& options, Device device = {});

  Device device() const;

  // Moves the rows, with their optimizer state and counts. Pending gradients are dropped, and the
  // plans of earlier lookups are refused from then on.
  void move_to(Device device);

  const TableOptions& options() const;
  std::size_t dim() const;
  std::size_t size() const;
  TableStats stats() const;

  // All keys, ascending.
  std::vector<Key> keys() const;

  void contains(IntView keys, std::span<bool> found) const;

  // Reads one row per key, zeros for an unknown key. Never inserts.
  void get(IntView keys, MatrixView<float> rows) const;

  // Writes one row per key, inserting as needed and whatever `min_count` says. An existing row
  // keeps its optimizer state, unless that is not finite: then it starts afresh. The last of
  // several equal keys wins. Throws std::invalid_argument unless all values are finite in the row
  // type.
  void set(IntView keys, MatrixView<const float> rows);

  // Removes the keys that exist and returns their number. Their pending gradients and counts are
  // dropped: a key that comes back starts afresh.
  std::size_t erase(IntView keys);

  // No lookup or step changes a frozen table. Its pending gradients count again if it is unfrozen
  // before the next step, which otherwise drops them.
  bool frozen() const;
  void set_frozen(bool frozen);

  friend bool operator==(const Table&, const Table&) = default;

 private:
  friend TableState& state_of(const Table& table) { return *table.state_; }

  std::shared_ptr<TableState> state_;
};

}  // namespace keyrow
