// CpuStore's calls that copy a whole table out and back in.
#include <algorithm>
#include <array>
#include <cstring>

#include "base/parallel.h"
#include "cpu/insertion.h"
#include "cpu/store.h"

namespace keyrow::cpu {
namespace {

std::vector<Member> members_by_key(const KeyIndex& index) {
  std::vector<Member> members;
  expect_memory(index.size() * sizeof(Member));
  members.reserve(index.size());
  index.for_each([&](Key key, RowId row) { members.push_back({key, row}); });
  std::ranges::sort(members, {}, &Member::key);
  return members;
}

template <class View>
std::span<const Key> keys_of(const std::vector<Member>& members, Owned<View>& owner) {
  const std::span<Key> keys = owner.template allocate<Key>(members.size());
  std::ranges::transform(members, keys.begin(), &Member::key);
  return keys;
}

// Copies items of `bytes` each from `source(i)` to `target(i)`.
void copy_items(std::size_t count, std::size_t bytes, const auto& target, const auto& source) {
  if (bytes == 0) return;
  parallel_ranges(count, (1 << 18) / bytes, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) std::memcpy(target(i), source(i), bytes);
  });
}

// Positions in `usage`, oldest first, which is the order in which a ledger takes members.
std::vector<std::size_t> oldest_first(std::span<const KeyUsage> usage) {
  std::vector<std::size_t> order(usage.size());
  for (std::size_t i = 0; i < order.size(); ++i) order[i] = i;
  std::ranges::sort(order, std::greater(), [&](std::size_t i) { return usage[i].age; });
  return order;
}

}  // namespace

Owned<Snapshot> CpuStore::snapshot() const {
  Owned<Snapshot> result;
  const std::vector<Member> members = members_by_key(index_);
  const std::size_t bytes = rows_.row_bytes();
  const std::span<std::byte> rows = result.allocate<std::byte>(members.size() * bytes);
  copy_items(
      members.size(), bytes, [&](std::size_t i) { return &rows[i * bytes]; },
      [&](std::size_t i) { return rows_.values_of(members[i].id); });
  result.view.keys = keys_of(members, result);
  result.view.rows = rows;
  result.view.counters = stats();
  if (!retention_) return result;

  const auto exported = [&](const Ledger::Usage& usage) {
    return KeyUsage{usage.key, static_cast<std::int64_t>(usage.count),
                    static_cast<std::int64_t>(retention_->clock - usage.last)};
  };
  if (retention_->rows) {
    const std::span<KeyUsage> usage = result.allocate<KeyUsage>(members.size());
    std::ranges::transform(members, usage.begin(),
                           [&](Member member) { return exported((*retention_->rows)[member.id]); });
    result.view.usage = usage;
  }
  if (retention_->waiting) {
    const std::span<KeyUsage> waiting = result.allocate<KeyUsage>(retention_->waiting->size());
    auto next = waiting.begin();
    retention_->waiting->for_each([&](const Ledger::Usage& usage) { *next++ = exported(usage); });
    std::ranges::sort(waiting, {}, &KeyUsage::key);
    result.view.waiting = waiting;
  }
  return result;
}

void CpuStore::restore(const Snapshot& snapshot, const TableOptions& options,
                       const math::InitialRule& initial) {
  std::size_t misses = 0;
  const Buffer<RowId> ids = find_all(snapshot.keys, &misses);
  std::vector<bool> stays(rows_.end());
  for (std::size_t i = 0; i < snapshot.keys.size(); ++i) stays[ids[i]] = true;
  std::vector<Key> leaving;
  index_.for_each([&](Key key, RowId row) {
    if (!stays[row]) leaving.push_back(key);
  });
  std::array insertions = {Insertion(*this)};
  insertions[0].add(snapshot.keys, ids.data(), misses);
  reserve_missing(insertions);
  if (!leaving.empty()) reserve_removals();

  std::unique_ptr<Retention> retention = Retention::make(options);
  const std::vector<std::size_t> row_order = oldest_first(snapshot.usage);
  const std::vector<std::size_t> waiting_order = oldest_first(snapshot.waiting);
  if (retention && retention->rows) retention->rows->reserve(rows_.end() + misses);
  if (retention && retention->waiting) retention->waiting->reserve(snapshot.waiting.size());

  // Nothing from here on can fail.
  retention_ = nullptr;
  initial_ = initial;
  remove(leaving);
  insert_reserved(insertions);
  const std::size_t bytes = rows_.row_bytes();
  copy_items(
      snapshot.keys.size(), bytes, [&](std::size_t i) { return rows_.values_of(ids[i]); },
      [&](std::size_t i) { return &snapshot.rows[i * bytes]; });
  inserts_ = snapshot.counters.inserts;
  evictions_ = snapshot.counters.evictions;
  misses_ = snapshot.counters.misses;
  if (!retention) return;

  const std::uint64_t now = retention->clock = std::uint64_t{1}
                                               << 63;  // No age reaches back further.
  for (std::size_t n = 0; retention->rows && n < snapshot.keys.size(); ++n) {
    const std::size_t i = row_order.empty() ? n : row_order[n];
    const KeyUsage usage = row_order.empty() ? KeyUsage{} : snapshot.usage[i];
    retention->rows->add({snapshot.keys[i], ids[i]}, usage.count, now - usage.age);
  }
  if (retention->waiting) {
    retention->waiting->make_way(snapshot.waiting.size());
    for (const std::size_t i : waiting_order) {
      const auto& [key, count, age] = snapshot.waiting[i];
      if (key != padding_ && find(key) == kNoRow) retention->waiting->count(key, now - age, count);
    }
  }
  retention_ = std::move(retention);
}

Owned<StateSnapshot> CpuStore::state_snapshot() const {
  Owned<StateSnapshot> result;
  const RowsView view = rows_.view();
  const std::size_t width = view.state_width;
  if (width == 0) return result;
  const std::vector<Member> members = members_by_key(index_);
  const std::span<float> values = result.allocate<float>(members.size() * width);
  copy_items(
      members.size(), width * sizeof(float), [&](std::size_t i) { return &values[i * width]; },
      [&](std::size_t i) { return view.state + members[i].id * width; });
  result.view.keys = keys_of(members, result);
  result.view.values = values;
  return result;
}

void CpuStore::restore_state(const StateSnapshot& snapshot, const StateLayout& layout) {
  const Buffer<RowId> ids = find_or_insert(snapshot.keys);
  rows_.refill_state(layout.initial);
  float* state = rows_.view().state;
  copy_items(
      snapshot.keys.size(), layout.width * sizeof(float),
      [&](std::size_t i) { return state + ids[i] * layout.width; },
      [&](std::size_t i) { return &snapshot.values[i * layout.width]; });
}

}  // namespace keyrow::cpu
