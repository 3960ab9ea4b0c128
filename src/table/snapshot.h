// What the engine's own copies of a table share with keyrow/snapshot.h.
#pragma once

#include "backend/backend.h"

namespace keyrow {

// How many of `rows` rows the next step would evict because of max_rows.
std::uint64_t rows_over_limit(const TableOptions& options, std::uint64_t rows);

// Fills a new store with all that a locked table holds, a few megabytes at a time.
void copy_contents(const TableState& table, Store& target);

}  // namespace keyrow
