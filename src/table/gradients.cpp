#include "keyrow/gradients.h"

#include <cmath>

#include "table/jobs.h"
#include "table/state.h"

namespace keyrow {

std::optional<double> gradient_norm(std::span<const Table> tables) {
  const TableLocks locks(tables, Access::kRead);
  Jobs jobs(locks.tables().size());
  for (const TableState* table : locks.tables()) {
    if (table->pending.empty() || table->frozen) continue;
    jobs.add(table->device, *table->backend, {table->store.get(), table->pending});
  }
  if (jobs.empty()) return std::nullopt;
  return std::sqrt(jobs.squared_norm());
}

bool has_gradient(const Table& table) {
  const TableLocks locks(table, Access::kRead);
  return !state_of(table).pending.empty();
}

void scale_gradients(std::span<const Table> tables, double factor) {
  if (factor == 1) return;
  const TableLocks locks(tables, Access::kWrite);
  for (TableState* table : locks.tables()) {
    for (PendingGradient& gradient : table->pending) {
      gradient.scale = static_cast<float>(gradient.scale * factor);
    }
    ++table->gradient_version;
  }
}

void drop_gradients(std::span<const Table> tables) {
  TableLocks locks(tables, Access::kWrite);
  for (TableState* table : locks.tables()) locks.drop_pending(*table);
}

std::uint64_t gradient_version(const Table& table) {
  const TableLocks locks(table, Access::kRead);
  return state_of(table).gradient_version;
}

}  // namespace keyrow
