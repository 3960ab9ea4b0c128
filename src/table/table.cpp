#include "keyrow/table.h"

#include "base/shapes.h"
#include "table/device.h"
#include "table/snapshot.h"
#include "table/state.h"

namespace keyrow {

Table::Table(const TableOptions& options, Device device)
    : state_(std::make_shared<TableState>(options, device)) {}

Device Table::device() const {
  const TableLocks locks(*this, Access::kRead);
  return state_->device;
}

void Table::move_to(Device device) {
  const Backend& backend = backend_of(device);
  TableLocks locks(*this, Access::kWrite);
  TableState& state = *state_;
  if (state.device == device) return;
  state.check_intact("move");
  std::unique_ptr<Store> store = state.new_store(backend, state.seed, state.layout);
  copy_contents(state, *store);
  locks.replace_store(state, std::move(store));
  state.backend = &backend;
  state.device = device;
}

const TableOptions& Table::options() const { return state_->options; }

std::size_t Table::dim() const { return state_->options.dim; }

std::size_t Table::size() const { return stats().rows; }

TableStats Table::stats() const {
  const TableLocks locks(*this, Access::kRead);
  TableStats stats = state_->store->stats();
  stats.skipped_updates += state_->earlier_skips;
  return stats;
}

std::vector<Key> Table::keys() const {
  const TableLocks locks(*this, Access::kRead);
  state_->check_intact("keys");
  return state_->store->sorted_keys();
}

void Table::contains(IntView keys, std::span<bool> found) const {
  if (found.size() != keys.size()) {
    fail("contains", "the result has ", found.size(), " places for ", keys.size(), " keys");
  }
  const TableLocks locks(*this, Access::kRead);
  state_->check_arrays("contains", {keys.data(), found.data()});
  state_->store->contains(keys, found);
}

void Table::get(IntView keys, MatrixView<float> rows) const {
  check_shape("get", "the result", rows, keys.size(), dim());
  const TableLocks locks(*this, Access::kRead);
  state_->check_arrays("get", {keys.data(), rows.data});
  state_->store->get(keys, rows);
}

void Table::set(IntView keys, MatrixView<const float> rows) {
  check_shape("set", "the values", rows, keys.size(), dim());
  const TableLocks locks(*this, Access::kWrite);
  state_->check_arrays("set", {keys.data(), rows.data});
  state_->store->set(keys, rows);
}

std::size_t Table::erase(IntView keys) {
  const TableLocks locks(*this, Access::kWrite);
  state_->check_arrays("erase", {keys.data()});
  ++state_->gradient_version;
  return state_->store->erase(keys);
}

bool Table::frozen() const {
  const TableLocks locks(*this, Access::kRead);
  return state_->frozen;
}

void Table::set_frozen(bool frozen) {
  const TableLocks locks(*this, Access::kWrite);
  if (state_->frozen != frozen) ++state_->gradient_version;
  state_->frozen = frozen;
}

}  // namespace keyrow
