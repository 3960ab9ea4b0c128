#include "table/state.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "base/fork.h"
#include "table/device.h"
#include "table/options.h"

namespace keyrow {
namespace {

ShortList<TableState*> states_of(std::span<const Table> tables) {
  ShortList<TableState*> states;
  states.reserve(tables.size());
  for (const Table& table : tables) states.push_back(&state_of(table));
  return states;
}

}  // namespace

TableState::TableState(TableOptions table_options, Device target)
    : options(std::move(table_options)),
      device(target),
      backend(&backend_of(target)),
      seed(options.seed) {
  validate(options);
  store = backend->make_store(options, initial_rule(options));
}

std::unique_ptr<Store> TableState::new_store(const Backend& target, std::uint64_t store_seed,
                                             const StateLayout& store_layout) const {
  TableOptions seeded = options;
  seeded.seed = store_seed;
  std::unique_ptr<Store> result = target.make_store(seeded, initial_rule(seeded));
  result->prepare_state(store_layout)();
  return result;
}

void TableState::check_intact(const char* operation) const {
  if (!half_loaded) return;
  fail<std::logic_error>(operation, "table '", options.name,
                         "' cannot be used until a load succeeds: the last one failed halfway");
}

void TableState::check_arrays(const char* operation,
                              std::initializer_list<const void*> arrays) const {
  check_intact(operation);
  if (device.type == DeviceType::kCpu && std::ranges::any_of(arrays, is_gpu_memory)) {
    fail(operation, "table '", options.name, "' is on the CPU, and an array is on a GPU");
  }
}

void TableState::check_optimizer(const char* operation, const void* candidate) const {
  if (optimizer == candidate) return;
  fail<std::logic_error>(operation, "a newer optimizer has taken over table '", options.name,
                         "'; a table has one optimizer at a time");
}

bool TableState::has_new_skips() {
  const std::uint64_t known = earlier_skips + store->known_skipped_updates();
  return std::exchange(reported_skips, known) < known;
}

LockOrder::LockOrder(ShortList<TableState*> tables) : tables_(std::move(tables)) {
  std::ranges::sort(tables_);
  tables_.erase(std::unique(tables_.begin(), tables_.end()), tables_.end());
}

TableLocks::Held::Held(LockOrder tables, Access kind) : order(std::move(tables)), access(kind) {
  fork_gate().lock_shared();
  for (TableState* table : order.tables()) {
    access == Access::kWrite ? table->mutex.lock() : table->mutex.lock_shared();
  }
}

TableLocks::Held::~Held() {
  for (TableState* table : order.tables()) {
    access == Access::kWrite ? table->mutex.unlock() : table->mutex.unlock_shared();
  }
  fork_gate().unlock_shared();
}

TableLocks::TableLocks(std::span<const Table> tables, Access access)
    : TableLocks(LockOrder(states_of(tables)), access) {}

TableLocks::TableLocks(LockOrder order, Access access) : held_(std::move(order), access) {
  if (access == Access::kRead) return;
  std::size_t pending = 0;
  for (const TableState* table : tables()) pending += table->pending.size();
  dropped_.reserve(pending);
}

void TableLocks::replace_store(TableState& table, std::unique_ptr<Store> store) noexcept {
  drop_pending(table);
  table.earlier_skips += table.store->known_skipped_updates();
  table.store = std::move(store);
  table.journal = {};
  ++table.store_version;
}

void TableLocks::drop_pending(TableState& table) noexcept {
  table.passes_without_optimizer = 0;
  ++table.gradient_version;
  std::ranges::move(table.pending, std::back_inserter(dropped_));
  table.pending.clear();
}

}  // namespace keyrow
