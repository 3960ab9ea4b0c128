#include "table/snapshot.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/error.h"
#include "base/memory_check.h"
#include "base/region.h"
#include "base/sort_keys.h"
#include "table/coefficients.h"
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

// The owner of a snapshot's arrays.
class SnapshotMemory {
 public:
  template <class T>
  std::span<T> allocate(std::size_t count) {
    expect_memory(count * sizeof(T));
    return {regions_.emplace_back(count * sizeof(T) + 1).template data<T>(), count};
  }

 private:
  std::vector<Region> regions_;
};

std::span<const Key> sorted_keys(const Store& store, KeyKind key_kind, std::size_t count,
                                 SnapshotMemory& memory) {
  const std::span<Key> buffer = memory.allocate<Key>(count + Store::kMinListBuffer);
  std::uint64_t cursor = 0;
  const std::span<Key> keys = buffer.first(store.list_keys(key_kind, 0, cursor, buffer));
  sort_keys(keys);
  return keys;
}

template <class T>
std::span<const T> field_of(const Store& store, KeyKind key_kind, Field field,
                            std::span<const Key> keys, std::size_t width, SnapshotMemory& memory) {
  const std::span<T> items = memory.allocate<T>(keys.size() * width);
  if (!items.empty()) store.read(key_kind, field, keys, items.data());
  return items;
}

// All functions from here to the end of the namespace need the table locked.

TableSnapshot copy_table(const TableState& state) {
  state.check_intact("state_dict");
  const Store& store = *state.store;
  const StoreTotals totals = store.totals();
  const auto memory = std::make_shared<SnapshotMemory>();
  const auto keys = sorted_keys(store, KeyKind::kRows, totals.stats.rows, *memory);
  const auto waiting = sorted_keys(store, KeyKind::kWaiting, totals.waiting, *memory);
  return {
      .keys = keys,
      .dtype = state.options.dtype,
      .rows = field_of<std::byte>(store, KeyKind::kRows, Field::kRow, keys,
                                  row_bytes_of(state.options), *memory),
      .usage = field_of<KeyUsage>(store, KeyKind::kRows, Field::kUsage, keys,
                                  evicts(state.options) ? 1 : 0, *memory),
      .waiting = field_of<KeyUsage>(store, KeyKind::kWaiting, Field::kUsage, waiting, 1, *memory),
      .seed = state.seed,
      .counters = totals.stats,
      .owner = memory};
}

OptimizerSnapshot copy_optimizer(const TableState& state, const Optimizer& optimizer) {
  state.check_optimizer("state_dict", identity_of(optimizer));
  state.check_intact("state_dict");
  OptimizerSnapshot snapshot = {{}, {}, state.steps, state.layout.initial, name_of(state.rule)};
  if (state.layout.width == 0) return snapshot;
  const Store& store = *state.store;
  const auto memory = std::make_shared<SnapshotMemory>();
  snapshot.keys = sorted_keys(store, KeyKind::kRows, store.totals().stats.rows, *memory);
  snapshot.values = field_of<float>(store, KeyKind::kRows, Field::kState, snapshot.keys,
                                    state.layout.width, *memory);
  snapshot.owner = memory;
  return snapshot;
}

void check_state(const Table& table, const Optimizer& optimizer,
                 const OptimizerSnapshot& snapshot) {
  const TableState& state = state_of(table);
  state.check_optimizer("load", identity_of(optimizer));
  if (!snapshot.rule.empty() && snapshot.rule != name_of(state.rule)) {
    refuse(table, "the snapshot has the state of ", snapshot.rule,
           ", and the optimizer needs that of ", name_of(state.rule));
  }
  check_keys(table, snapshot.keys);
  if (snapshot.values.size() != snapshot.keys.size() * state.layout.width) {
    refuse(table, "there are ", snapshot.values.size(), " values of optimizer state for ",
           snapshot.keys.size(), " keys of ", state.layout.width, " each");
  }
}

void restore_table(TableLocks& locks, TableState& state, const TableSnapshot& snapshot) {
  TableOptions options = state.options;
  options.seed = snapshot.seed;
  if (state.half_loaded) {
    locks.replace_store(state, state.new_store(*state.backend, snapshot.seed, state.layout));
    state.steps = 0;
  }
  state.store->restore(snapshot, options, initial_rule(options));
  state.half_loaded = false;
  state.journal.forget_baselines();
  state.seed = snapshot.seed;
  ++state.gradient_version;
}

void restore_optimizer(TableState& state, const OptimizerSnapshot& snapshot) {
  state.store->restore_state(snapshot, {state.layout.width, snapshot.initial});
  state.journal.forget_baselines();
  state.layout.initial = snapshot.initial;
  state.steps = snapshot.steps;
}

}  // namespace

void copy_contents(const TableState& table, Store& target) {
  const Store& source = *table.store;
  const StoreTotals totals = source.totals();
  target.expect_rows(totals.stats.rows);
  const std::size_t row_bytes = row_bytes_of(table.options);
  const std::size_t width = table.layout.width;
  const std::size_t chunk_keys = std::clamp<std::size_t>(
      std::min((32 << 20) / (row_bytes + 4 * width + 32), totals.stats.rows + totals.waiting + 8),
      Store::kMinListBuffer, 1 << 20);
  const Buffer<Key> buffer(chunk_keys);
  const Buffer<std::byte> rows(chunk_keys * row_bytes);
  const Buffer<float> state(chunk_keys * width);
  const Buffer<KeyUsage> usage(chunk_keys);
  for (const KeyKind key_kind : {KeyKind::kRows, KeyKind::kWaiting}) {
    std::uint64_t cursor = 0;
    while (const std::size_t count =
               source.list_keys(key_kind, 0, cursor, {buffer.data(), chunk_keys})) {
      const std::span<const Key> keys(buffer.data(), count);
      const auto read = [&]<class T>(Field field, const Buffer<T>& to, std::size_t each) {
        if (each > 0) source.read(key_kind, field, keys, to.data());
        return std::span<const T>(to.data(), count * each);
      };
      const bool has_rows = key_kind == KeyKind::kRows;
      target.put({key_kind, keys, read(Field::kRow, rows, has_rows ? row_bytes : 0),
                  read(Field::kState, state, has_rows ? width : 0),
                  read(Field::kUsage, usage, !has_rows || evicts(table.options) ? 1 : 0)});
    }
  }
  target.finish_loading(totals.stats);
}

std::uint64_t rows_over_limit(const TableOptions& options, std::uint64_t rows) {
  return options.max_rows ? rows - std::min<std::uint64_t>(rows, *options.max_rows) : 0;
}

std::uint64_t rows_over_limit(const Table& table) {
  return rows_over_limit(table.options(), table.size());
}

void check_snapshot(const Table& table, const TableSnapshot& snapshot) {
  if (snapshot.dtype != table.options().dtype) refuse(table, "the snapshot has another dtype");
  check_keys(table, snapshot.keys);
  check_usage(table, snapshot.usage);
  check_usage(table, snapshot.waiting);
  const std::size_t row_bytes = row_bytes_of(table.options());
  if (snapshot.rows.size() != snapshot.keys.size() * row_bytes) {
    refuse(table, "there are ", snapshot.rows.size(), " bytes for ", snapshot.keys.size(),
           " rows of ", row_bytes, " each");
  }
  if (!snapshot.usage.empty() &&
      !std::ranges::equal(snapshot.keys, snapshot.usage, {}, {}, &KeyUsage::key)) {
    refuse(table, "the usage is that of other keys than the rows'");
  }
  if (snapshot.usage.empty() && table.options().eviction == Eviction::kLfu &&
      rows_over_limit(table.options(), snapshot.keys.size()) > 0) {
    refuse(table, "there are ", snapshot.keys.size(),
           " rows, more than max_rows, and no counts that tell LFU which are the busiest; raise "
           "max_rows, or load a checkpoint that kr.save wrote with the optimizer");
  }
}

void check_snapshot(const Table& table, const Optimizer& optimizer,
                    const OptimizerSnapshot& snapshot) {
  const TableLocks locks(table, Access::kRead);
  check_state(table, optimizer, snapshot);
  state_of(table).check_intact("load");
}

TableSnapshot take_snapshot(const Table& table) {
  const TableLocks locks(table, Access::kRead);
  return copy_table(state_of(table));
}

OptimizerSnapshot take_optimizer_snapshot(const Table& table, const Optimizer& optimizer) {
  const TableLocks locks(table, Access::kRead);
  return copy_optimizer(state_of(table), optimizer);
}

Snapshot take_snapshot(const Table& table, const Optimizer& optimizer) {
  const TableLocks locks(table, Access::kRead);
  return {copy_table(state_of(table)), copy_optimizer(state_of(table), optimizer)};
}

void restore(const Table& table, const TableSnapshot& snapshot) {
  check_snapshot(table, snapshot);
  TableLocks locks(table, Access::kWrite);
  restore_table(locks, state_of(table), snapshot);
}

void restore(const Table& table, const Optimizer& optimizer, const OptimizerSnapshot& snapshot) {
  const TableLocks locks(table, Access::kWrite);
  check_state(table, optimizer, snapshot);
  state_of(table).check_intact("load");
  restore_optimizer(state_of(table), snapshot);
}

void restore(const Table& table, const Optimizer& optimizer, const Snapshot& snapshot) {
  check_snapshot(table, snapshot.table);
  TableLocks locks(table, Access::kWrite);
  check_state(table, optimizer, snapshot.optimizer);
  TableState& state = state_of(table);
  restore_table(locks, state, snapshot.table);
  locks.drop_pending(state);
  state.half_loaded = true;  // It stays so if the next call throws.
  restore_optimizer(state, snapshot.optimizer);
  state.half_loaded = false;
}

}  // namespace keyrow
