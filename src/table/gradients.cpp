#include "keyrow/gradients.h"

#include <cmath>

#include "base/exact_sum.h"
#include "table/jobs.h"
#include "table/state.h"

namespace keyrow {
namespace {

std::map<const Store*, double> squared_norms_of(const TableLocks& locks) {
  Jobs jobs(locks.tables().size());
  for (const TableState* table : locks.tables()) {
    if (table->pending.empty() || table->frozen) continue;
    jobs.add(table->device, *table->backend, {table->store.get(), table->pending});
  }
  return jobs.squared_norms();
}

}  // namespace

std::optional<double> gradient_norm(std::span<const Table> tables) {
  const auto squares = squared_norms_of(TableLocks(tables, Access::kRead));
  if (squares.empty()) return std::nullopt;
  ExactSum sum;
  for (const auto& entry : squares) sum.add(entry.second);
  return std::sqrt(sum.value());
}

std::vector<std::optional<double>> gradient_norms(std::span<const Table> tables) {
  const TableLocks locks(tables, Access::kRead);
  const auto squares = squared_norms_of(locks);
  std::vector<std::optional<double>> norms(tables.size());
  for (std::size_t t = 0; t < tables.size(); ++t) {
    const auto found = squares.find(state_of(tables[t]).store.get());
    if (found != squares.end()) norms[t] = std::sqrt(found->second);
  }
  return norms;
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
