#include "cpu/store.h"

#include <algorithm>
#include <array>

#include "backend/faults.h"
#include "base/error.h"
#include "base/memory_check.h"
#include "base/parallel.h"
#include "base/sort_keys.h"
#include "cpu/insertion.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t kKeyGrain = 4096;
constexpr std::size_t kElementGrain = 1 << 16;

std::size_t find_typed(const IndexView& index, const Key* keys, std::size_t count, RowId* ids) {
  return kernels().find(index, keys, count, ids);
}

std::size_t find_typed(const IndexView& index, const std::int32_t* keys, std::size_t count,
                       RowId* ids) {
  std::array<Key, 1024> wide;
  std::size_t misses = 0;
  for (std::size_t at = 0; at < count; at += wide.size()) {
    const std::size_t size = std::min(wide.size(), count - at);
    std::copy_n(keys + at, size, wide.begin());
    misses += kernels().find(index, wide.data(), size, ids + at);
  }
  return misses;
}

void check_values(IntView keys, MatrixView<const float> rows, RowType dtype) {
  const auto is_bad = [dtype](float value) { return !stays_finite(value, dtype); };
  parallel_ranges(rows.rows, kElementGrain / rows.columns, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      const std::span row(rows.data + i * rows.stride, rows.columns);
      unsigned bad = 0;  // A loop with no early exit is vectorized.
      for (const float value : row) bad |= is_bad(value) ? 1 : 0;
      if (bad == 0) continue;
      const auto found = std::ranges::find_if(row, is_bad);
      report_bad_value(keys[i], found - row.begin(), *found, dtype);
    }
  });
}

}  // namespace

Buffer<RowId> row_list(std::size_t count) {
  Buffer<RowId> ids(count + kLookAhead);
  std::fill_n(ids.data() + count, kLookAhead, kNoRow);
  return ids;
}

CpuStore::CpuStore(const TableOptions& options, const math::InitialRule& initial)
    : dim_(options.dim),
      padding_(options.padding_idx),
      initial_(initial),
      rows_(dim_, options.dtype, /*keeps_keys=*/options.dtype != RowType::kFloat32),
      retention_(Retention::make(options)) {
  kernels();  // A bad KEYROW_ISA is reported here, not in the middle of a change.
}

TableStats CpuStore::stats() const {
  return {.rows = index_.size(),
          .bytes = index_.bytes() + rows_.bytes() + (changes_.started() ? rows_.end() : 0) +
                   (retention_ ? retention_->bytes() : 0),
          .inserts = inserts_,
          .evictions = evictions_,
          .misses = misses_.load(std::memory_order_relaxed),
          .skipped_updates = known_skipped_updates()};
}

std::uint64_t CpuStore::known_skipped_updates() const {
  return skipped_.load(std::memory_order_relaxed);
}

std::vector<Key> CpuStore::sorted_keys() const {
  std::vector<Key> keys;
  expect_memory(2 * index_.size() * sizeof(Key));
  keys.reserve(index_.size());
  index_.for_each([&](Key key, RowId /*row*/) { keys.push_back(key); });
  sort_keys(keys);
  return keys;
}

std::size_t CpuStore::find(IntView keys, RowId* ids) const {
  return keys.visit([&](const auto* data) {
    const std::size_t misses = find_typed(index_.view(), data, keys.size(), ids);
    if (misses == 0 || !padding_) return misses;
    return misses - std::min<std::size_t>(misses, std::count(data, data + keys.size(), *padding_));
  });
}

Buffer<RowId> CpuStore::find_all(IntView keys, std::size_t* misses) const {
  Buffer<RowId> ids = row_list(keys.size());
  std::atomic<std::size_t> total = 0;
  parallel_ranges(keys.size(), kKeyGrain, [&](std::size_t begin, std::size_t end) {
    total += find(keys.subview(begin, end - begin), ids.data() + begin);
  });
  if (misses != nullptr) *misses = total;
  return ids;
}

Buffer<RowId> CpuStore::find_or_insert(IntView keys, bool fills_rows) {
  std::size_t misses = 0;
  Buffer<RowId> ids = find_all(keys, &misses);
  if (misses > 0) {
    std::array insertions = {Insertion(*this, fills_rows)};
    insertions[0].add(keys, ids.data(), misses);
    reserve_missing(insertions);
    insert_reserved(insertions);
  }
  return ids;
}

void CpuStore::reserve(std::size_t count) {
  rows_.reserve(count);
  changes_.reserve(rows_.end() + count);
  if (retention_ && retention_->rows) retention_->rows->reserve(rows_.end_after(count));
  index_.reserve(count);
}

void CpuStore::contains(IntView keys, std::span<bool> found) const {
  const Buffer<RowId> ids = find_all(keys);
  for (std::size_t i = 0; i < keys.size(); ++i) found[i] = ids[i] != kNoRow;
}

void CpuStore::get(IntView keys, MatrixView<float> rows) const {
  const Buffer<RowId> ids = find_all(keys);
  parallel_ranges(keys.size(), kElementGrain / dim_, [&](std::size_t begin, std::size_t end) {
    kernels().pool({.rows = rows_.view(),
                    .ids = ids.data(),
                    .offsets = nullptr,
                    .weights = nullptr,
                    .scales = nullptr,
                    .begin = begin,
                    .end = end,
                    .output = rows.data,
                    .stride = rows.stride,
                    .streaming = false});
  });
}

void CpuStore::set(IntView keys, MatrixView<const float> rows) {
  for (std::size_t i = 0; padding_ && i < keys.size(); ++i) {
    if (keys[i] == *padding_) {
      fail("set", "keys[", i, "] = ", keys[i], " is the table's padding_idx, which has no row");
    }
  }
  check_values(keys, rows, rows_.view().dtype);
  const Buffer<RowId> ids = find_or_insert(keys);
  // Each thread writes its own rows, in order, so that the last of equal keys wins.
  const int threads = threads_for(keys.size() * dim_, kElementGrain);
  const RowsView view = rows_.view();
  parallel_for(threads, threads, [&](std::size_t part, int /*worker*/) {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (ids[i] / 256 % threads != part) continue;
      kernels().write(view, ids[i], rows.data + i * rows.stride);
      changes_.note_change(ids[i]);
    }
  });
}

std::size_t CpuStore::erase(IntView keys) {
  reserve_removals();
  const std::size_t before = index_.size();
  remove(keys);
  return before - index_.size();
}

void CpuStore::release(Key key, RowId row) noexcept {
  changes_.note_removal(rows_.releases(), key);
  rows_.release(row);
}

void CpuStore::remove(IntView keys) noexcept {
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (i + kNearAhead < keys.size()) prefetch_line(index_.view().home(keys[i + kNearAhead]));
    if (const RowId row = index_.erase(keys[i]); row != kNoRow) {
      release(keys[i], row);
      if (retention_ && retention_->rows) retention_->rows->remove(row);
    } else if (has_admission()) {
      retention_->waiting->forget(keys[i]);
    }
  }
}

void CpuStore::evict() noexcept {
  cpu::evict(*retention_->rows, index_, retention_->clock, [&](Key key, RowId row) {
    release(key, row);
    ++evictions_;
  });
}

}  // namespace keyrow::cpu
