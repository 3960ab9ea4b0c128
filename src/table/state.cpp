#include "table/state.h"

#include <algorithm>

#include "base/fork.h"
#include "table/options.h"

namespace keyrow {

TableState::TableState(TableOptions table_options)
    : options(std::move(table_options)), backend(cpu_backend()) {
  validate(options);
  store = backend.make_store(options, initial_rule(options));
}

TableLocks::TableLocks(std::vector<TableState*> tables, Access access)
    : tables_(std::move(tables)), access_(access) {
  std::ranges::sort(tables_);
  tables_.erase(std::unique(tables_.begin(), tables_.end()), tables_.end());
  if (access == Access::kWrite) dropped_.reserve(tables_.size());
  fork_gate().lock_shared();
  for (TableState* table : tables_) {
    access == Access::kWrite ? table->mutex.lock() : table->mutex.lock_shared();
  }
}

TableLocks::~TableLocks() {
  for (TableState* table : tables_) {
    access_ == Access::kWrite ? table->mutex.unlock() : table->mutex.unlock_shared();
  }
  fork_gate().unlock_shared();
}

void TableLocks::drop_pending(TableState& table) noexcept {
  table.passes_without_optimizer = 0;
  if (!table.pending.empty()) dropped_.emplace_back().swap(table.pending);
}

}  // namespace keyrow
