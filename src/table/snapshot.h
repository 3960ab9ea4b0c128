// Copies of whole tables and of their optimizer state, for the Python front end's state_dict.
// Each is one consistent cut. Pending gradients are not part of it.
#pragma once

#include "backend/backend.h"
#include "keyrow/optimizer.h"

namespace keyrow {

Owned<Snapshot> take_snapshot(const Table& table);

// How many of so many rows the next step would evict because of max_rows.
std::uint64_t rows_over_limit(const TableOptions& options, std::uint64_t rows);

// Throws if restore() would refuse this snapshot.
void check_snapshot(const Table& table, const Snapshot& snapshot);

// Leaves exactly the snapshot's keys. Those that the table already had keep their optimizer state.
// The table's own options hold, except for the seed.
void restore(const Table& table, const Snapshot& snapshot);

// Fills a new store with all that a locked table holds, a few megabytes at a time.
void copy_contents(const TableState& table, Store& target);

// These throw std::logic_error if `optimizer` is not the table's present one.
Owned<StateSnapshot> take_snapshot(const Optimizer& optimizer, const Table& table);
void check_snapshot(const Optimizer& optimizer, const Table& table, const StateSnapshot& snapshot);

// A key that has no row gets one, so that the table and its state can be restored in either order.
// Rows that the snapshot lacks get fresh state, starting at `initial`.
void restore(const Optimizer& optimizer, const Table& table, const StateSnapshot& snapshot,
             float initial);

}  // namespace keyrow
