#include "table/snapshot.h"

#include <algorithm>

#include "base/error.h"
#include "table/options.h"
#include "table/state.h"

namespace keyrow {
namespace {

template <class... Parts>
[[noreturn]] void refuse(const Table& table, const Parts&... parts) {
  fail("load", "table '", table.options().name, "': ", parts...);
}

void check_keys(const Table& table, std::span<const Key> keys) {
  const auto pair = std::ranges::adjacent_find(keys, std::greater_equal());
  if (pair != keys.end())
    refuse(table, "key ", pair[1], " follows ", *pair, ", and keys must ascend");
  const std::optional<Key>& padding = table.options().padding_idx;
  if (padding && std::ranges::binary_search(keys, *padding)) {
    refuse(table, "there is a row for key ", *padding, ", which is this table's padding_idx");
  }
}

void check_usage(const Table& table, std::span<const KeyUsage> usage) {
  for (std::size_t i = 0; i < usage.size(); ++i) {
    if (usage[i].count < 0 || usage[i].age < 0 || (i > 0 && usage[i].key <= usage[i - 1].key)) {
      refuse(table, "the usage of key ", usage[i].key, " is negative or out of order");
    }
  }
}

// With the table locked.
void check_state(const Optimizer& optimizer, const Table& table, const StateSnapshot& snapshot) {
  const TableState& state = state_of(table);
  state.check_optimizer("load", identity_of(optimizer));
  check_keys(table, snapshot.keys);
  if (snapshot.values.size() != snapshot.keys.size() * state.layout.width) {
    refuse(table, "there are ", snapshot.values.size(), " values of optimizer state for ",
           snapshot.keys.size(), " keys of ", state.layout.width, " each");
  }
}

}  // namespace

Owned<Snapshot> take_snapshot(const Table& table) {
  const TableLocks locks(table, Access::kRead);
  Owned<Snapshot> snapshot = state_of(table).store->snapshot();
  snapshot.view.seed = state_of(table).seed;
  return snapshot;
}

void check_snapshot(const Table& table, const Snapshot& snapshot) {
  check_keys(table, snapshot.keys);
  check_usage(table, snapshot.usage);
  check_usage(table, snapshot.waiting);
  const std::size_t row_bytes = table.dim() * element_bytes(table.options().dtype);
  if (snapshot.rows.size() != snapshot.keys.size() * row_bytes) {
    refuse(table, "there are ", snapshot.rows.size(), " bytes for ", snapshot.keys.size(),
           " rows of ", row_bytes, " each");
  }
  if (!snapshot.usage.empty() &&
      !std::ranges::equal(snapshot.keys, snapshot.usage, {}, {}, &KeyUsage::key)) {
    refuse(table, "the usage is that of other keys than the rows'");
  }
}

void restore(const Table& table, const Snapshot& snapshot) {
  check_snapshot(table, snapshot);
  TableOptions options = table.options();
  options.seed = snapshot.seed;
  const TableLocks locks(table, Access::kWrite);
  TableState& state = state_of(table);
  state.store->restore(snapshot, options, initial_rule(options));
  state.seed = snapshot.seed;
  ++state.gradient_version;
}

Owned<StateSnapshot> take_snapshot(const Optimizer& optimizer, const Table& table) {
  const TableLocks locks(table, Access::kRead);
  const TableState& state = state_of(table);
  state.check_optimizer("state_dict", identity_of(optimizer));
  Owned<StateSnapshot> snapshot = state.store->state_snapshot();
  snapshot.view.steps = state.steps;
  return snapshot;
}

void check_snapshot(const Optimizer& optimizer, const Table& table, const StateSnapshot& snapshot) {
  const TableLocks locks(table, Access::kRead);
  check_state(optimizer, table, snapshot);
}

void restore(const Optimizer& optimizer, const Table& table, const StateSnapshot& snapshot,
             float initial) {
  const TableLocks locks(table, Access::kWrite);
  check_state(optimizer, table, snapshot);
  TableState& state = state_of(table);
  state.store->restore_state(snapshot, {state.layout.width, initial});
  state.layout.initial = initial;
  state.steps = snapshot.steps;
}

}  // namespace keyrow
