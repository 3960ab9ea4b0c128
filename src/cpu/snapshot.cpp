// CpuStore's calls that copy a table out and back in.
#include <algorithm>
#include <array>
#include <cstring>

#include "base/parallel.h"
#include "cpu/insertion.h"
#include "cpu/key_listing.h"
#include "cpu/store.h"

namespace keyrow::cpu {
namespace {

// Copies items of `bytes` each from `source(i)` to `target(i)`.
void copy_items(std::size_t count, std::size_t bytes, const auto& target, const auto& source) {
  if (bytes == 0) return;
  parallel_ranges(count, (1 << 18) / bytes, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) std::memcpy(target(i), source(i), bytes);
  });
}

// Room for them has been reserved.
void put_waiting(const CpuStore& store, std::span<const KeyUsage> waiting) {
  Retention& retention = *store.retention();
  retention.waiting->prepare_inserts(waiting.size());
  for (const KeyUsage& usage : waiting) {
    if (usage.key == store.padding() || store.find(usage.key) != kNoRow) continue;
    retention.waiting->put(usage, retention.clock);
  }
}

}  // namespace

StoreTotals CpuStore::totals() const {
  return {.stats = stats(),
          .waiting = has_admission() ? retention_->waiting->size() : 0,
          .removals = rows_.releases(),
          .clock = retention_ ? retention_->clock : 0};
}

std::size_t CpuStore::list_keys(KeyKind key_kind, std::uint8_t saved_bits, std::uint64_t& cursor,
                                std::span<Key> buffer) const {
  if (key_kind == KeyKind::kWaiting && !has_admission()) return 0;
  const KeyIndex& index = key_kind == KeyKind::kRows ? index_ : retention_->waiting->keys();
  return cpu::list_keys(index, {changes_.saved(), saved_bits}, cursor, buffer);
}

void CpuStore::read(KeyKind key_kind, Field field, std::span<const Key> keys, void* to) const {
  const bool waiting = key_kind == KeyKind::kWaiting;
  const Buffer<RowId> ids = waiting ? row_list(keys.size()) : find_all(keys);
  if (waiting) kernels().find(retention_->waiting->index(), keys.data(), keys.size(), ids.data());
  if (field == Field::kUsage) {
    const UsageTracker& tracker = waiting ? retention_->waiting->tracker() : *retention_->rows;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      prefetch_line(&tracker[ids[i + kNearAhead]]);
      static_cast<KeyUsage*>(to)[i] = {
          keys[i], static_cast<std::int64_t>(tracker[ids[i]].count),
          static_cast<std::int64_t>(retention_->clock - tracker[ids[i]].last)};
    }
    return;
  }
  const RowsView view = rows_.view();
  const bool row = field == Field::kRow;
  const std::size_t bytes = row ? rows_.row_bytes() : view.state_width * sizeof(float);
  const auto* first = static_cast<const char*>(row ? view.values : view.state);
  parallel_ranges(keys.size(), (1 << 18) / bytes, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      const char* coming = first + ids[i + kNearAhead / 2] * bytes;
      for (std::size_t at = 0; at < std::min<std::size_t>(bytes, 512); at += kCacheLine) {
        prefetch_line(coming + at);
      }
      std::memcpy(static_cast<char*>(to) + i * bytes, first + ids[i] * bytes, bytes);
    }
  });
}

void CpuStore::expect_rows(std::size_t count) {
  reserve(count);
  prepare_inserts(count);
  expected_rows_ = count;
}

void CpuStore::put(const Slice& slice) {
  if (slice.key_kind == KeyKind::kWaiting) {
    if (!has_admission()) return;
    retention_->waiting->reserve(slice.usage.size());
    return put_waiting(*this, slice.usage);
  }
  const std::size_t width = rows_.view().state_width;
  const Buffer<RowId> ids = find_or_insert(slice.keys, /*fills_rows=*/false);
  const RowsView view = rows_.view();
  const std::size_t bytes = rows_.row_bytes();
  // Few, long runs keep two threads from faulting in the same page.
  const std::size_t count = slice.keys.size();
  const int threads = threads_for(count * (bytes + 4 * width), 1 << 18);
  parallel_for(threads, threads, [&](std::size_t part, int /*worker*/) {
    for (std::size_t i = count * part / threads; i < count * (part + 1) / threads; ++i) {
      std::memcpy(rows_.values_of(ids[i]), &slice.rows[i * bytes], bytes);
      float* state = view.state + ids[i] * width;
      slice.state.empty() ? std::fill_n(state, width, view.initial_state)
                          : std::copy_n(&slice.state[i * width], width, state);
    }
  });
  put_usage(ids, slice.usage);
}

void CpuStore::put_usage(const Buffer<RowId>& ids, std::span<const KeyUsage> usage) {
  for (std::size_t i = 0; retention_ && retention_->rows && i < usage.size(); ++i) {
    retention_->rows->overwrite(ids[i], usage[i].count, retention_->clock - usage[i].age);
  }
}

void CpuStore::finish_loading(const TableStats& counters) {
  inserts_ = counters.inserts;
  evictions_ = counters.evictions;
  misses_ = counters.misses;
  if (retention_ && retention_->rows) retention_->rows->reorder();
  if (has_admission()) retention_->waiting->reorder();
}

std::uint64_t CpuStore::track(std::size_t log_size) {
  changes_.start(rows_.end(), log_size);
  return rows_.releases();
}

void CpuStore::mark_saved(std::uint8_t bit) {
  for (std::uint8_t& bits : std::span(changes_.saved(), rows_.end())) bits |= bit;
}

void CpuStore::read_removed(std::size_t place, std::span<Key> keys) const {
  std::copy_n(changes_.removed() + place, keys.size(), keys.begin());
}

void CpuStore::restore(const TableSnapshot& snapshot, const TableOptions& options,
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
  retention_ = std::move(retention);
  for (std::size_t i = 0; retention_ && retention_->rows && i < snapshot.keys.size(); ++i) {
    retention_->rows->add({snapshot.keys[i], ids[i]}, 0, retention_->clock);
  }
  put_usage(ids, snapshot.usage);
  if (has_admission()) put_waiting(*this, snapshot.waiting);
  finish_loading(snapshot.counters);
}

void CpuStore::restore_state(const OptimizerSnapshot& snapshot, const StateLayout& layout) {
  const Buffer<RowId> ids = find_or_insert(snapshot.keys);
  rows_.refill_state(layout.initial);
  float* state = rows_.view().state;
  copy_items(
      snapshot.keys.size(), layout.width * sizeof(float),
      [&](std::size_t i) { return state + ids[i] * layout.width; },
      [&](std::size_t i) { return &snapshot.values[i * layout.width]; });
}

}  // namespace keyrow::cpu
