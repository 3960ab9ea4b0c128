#include "keyrow/shard/placement.h"

#include "base/error.h"
#include "table/state.h"

namespace keyrow::shard {

void assign_shard(const Table& table, int rank, int ranks, std::optional<int> owner) {
  const Placement placement = {rank, ranks, owner.value_or(Placement::kByKey)};
  if (placement.rank < 0 || placement.rank >= placement.ranks ||
      placement.owner < Placement::kByKey || placement.owner >= placement.ranks) {
    fail("shard", "rank ", placement.rank, " and owner ", placement.owner, " must be among ",
         placement.ranks);
  }
  state_of(table).placement = placement;
}

void find_owners(const Table& table, IntView keys, std::span<std::int32_t> owners) {
  if (owners.size() != keys.size())
    fail("shard", "there are ", owners.size(), " places for ", keys.size(), " keys");
  const Placement placement = state_of(table).placement;
  for (std::size_t i = 0; i < keys.size(); ++i) owners[i] = placement.owner_of(keys[i]);
}

}  // namespace keyrow::shard
