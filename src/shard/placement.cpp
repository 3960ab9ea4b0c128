#include "keyrow/shard/placement.h"

#include "base/error.h"
#include "table/state.h"

namespace keyrow::shard {

void assign_shard(const Table& table, int rank, int ranks, std::optional<int> owner) {
  const Share share = {rank, ranks, owner.value_or(Share::kByKey)};
  if (share.rank < 0 || share.rank >= share.ranks || share.owner < Share::kByKey ||
      share.owner >= share.ranks) {
    fail("shard", "rank ", share.rank, " and owner ", share.owner, " must be among ", share.ranks);
  }
  state_of(table).share = share;
}

void find_owners(const Table& table, IntView keys, std::span<std::int32_t> owners) {
  if (owners.size() != keys.size())
    fail("shard", "there are ", owners.size(), " places for ", keys.size(), " keys");
  const Share share = state_of(table).share;
  for (std::size_t i = 0; i < keys.size(); ++i) owners[i] = share.owner_of(keys[i]);
}

}  // namespace keyrow::shard
