// Which rank holds each key of a sharded table.
//
// The headers in this folder prepare and consume the messages between ranks. Moving them, with MPI
// or torch.distributed for example, is left to the caller.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "keyrow/table.h"

namespace keyrow::shard {

// Makes `table` the shard that `rank` holds of a table over `ranks` processes. With an `owner`,
// that rank holds all keys (table-wise); without, keys are spread by their hash (row-wise). Call it
// on a new table, before any other thread knows it. Saves and loads then take only this rank's
// keys.
void assign_shard(const Table& table, int rank, int ranks, std::optional<int> owner = std::nullopt);

// Writes the rank that holds each key. Both arrays are in host memory.
void find_owners(const Table& table, IntView keys, std::span<std::int32_t> owners);

}  // namespace keyrow::shard
