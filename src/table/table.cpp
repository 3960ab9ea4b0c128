#include "keyrow/table.h"

#include "base/shapes.h"
#include "table/state.h"

namespace keyrow {

Table::Table(const TableOptions& options) : state_(std::make_shared<TableState>(options)) {}

const TableOptions& Table::options() const { return state_->options; }

std::size_t Table::dim() const { return state_->options.dim; }

std::size_t Table::size() const { return stats().rows; }

TableStats Table::stats() const {
  const TableLocks locks(*this, Access::kRead);
  return state_->store->stats();
}

std::vector<Key> Table::keys() const {
  const TableLocks locks(*this, Access::kRead);
  return state_->store->sorted_keys();
}

void Table::contains(IntView keys, std::span<bool> found) const {
  if (found.size() != keys.size()) {
    fail("contains", "the result has ", found.size(), " places for ", keys.size(), " keys");
  }
  const TableLocks locks(*this, Access::kRead);
  state_->store->contains(keys, found);
}

void Table::get(IntView keys, MatrixView<float> rows) const {
  check_shape("get", "the result", rows, keys.size(), dim());
  const TableLocks locks(*this, Access::kRead);
  state_->store->get(keys, rows);
}

void Table::set(IntView keys, MatrixView<const float> rows) {
  check_shape("set", "the values", rows, keys.size(), dim());
  const TableLocks locks(*this, Access::kWrite);
  state_->store->set(keys, rows);
}

std::size_t Table::erase(IntView keys) {
  const TableLocks locks(*this, Access::kWrite);
  ++state_->gradient_version;
  return state_->store->erase(keys);
}

bool Table::frozen() const {
  const TableLocks locks(*this, Access::kRead);
  return state_->frozen;
}

void Table::set_frozen(bool frozen) {
  TableLocks locks(*this, Access::kWrite);
  state_->frozen = frozen;
  if (frozen) locks.drop_pending(*state_);
}

}  // namespace keyrow
