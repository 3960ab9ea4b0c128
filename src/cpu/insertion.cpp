#include "cpu/insertion.h"

#include <algorithm>
#include <array>
#include <new>

#include "base/memory_check.h"
#include "base/parallel.h"

namespace keyrow::cpu {

void Insertion::reserve(std::size_t count) {
  new_keys_ = Buffer<Key>(count);
  new_ids_ = Buffer<RowId>(count);
  store_->reserve(count);
  reserved_ = count;
}

std::size_t Insertion::bound_on_new_keys(std::size_t max_distinct) const {
  KeyIndex seen;
  for (const auto& [keys, ids] : searches_) {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (ids[i] != kNoRow || keys[i] == store_->padding()) continue;
      if (seen.size() == max_distinct) return misses_;
      seen.reserve(1);
      seen.prepare_inserts(1);
      seen.insert(keys[i], 1);
    }
  }
  return std::min(seen.size(), misses_);
}

template <class Int>
void Insertion::assign_rows(const Int* keys, RowId* ids, std::size_t count) noexcept {
  constexpr std::size_t kAhead = 16;
  std::array<std::uint16_t, 1024> missing;
  for (std::size_t at = 0; at < count; at += missing.size()) {
    std::size_t size = 0;
    for (std::size_t i = 0; i < std::min(missing.size(), count - at); ++i) {
      missing[size] = static_cast<std::uint16_t>(i);
      size += ids[at + i] == kNoRow ? 1 : 0;
    }
    for (std::size_t m = 0; m < size + kAhead; ++m) {
      if (m < size) prefetch_line(store_->index().home(keys[at + missing[m]]));
      if (m < kAhead) continue;
      const std::size_t i = at + missing[m - kAhead];
      const Key key = keys[i];
      if (key == store_->padding()) continue;
      if (new_count_ == reserved_) {
        ids[i] = store_->find(key);  // Only duplicates are left.
        continue;
      }
      const auto [row, is_new] = store_->insert(key);
      ids[i] = new_ids_[new_count_] = row;
      new_keys_[new_count_] = key;
      new_count_ += is_new ? 1 : 0;
    }
  }
}

void Insertion::assign_rows() noexcept {
  store_->prepare_inserts(reserved_);
  for (const Search& search : searches_) {
    search.keys.visit([&](const auto* keys) { assign_rows(keys, search.ids, search.keys.size()); });
  }
}

void Insertion::initialize(std::size_t begin, std::size_t end) const noexcept {
  if (!fills_rows_) return;
  kernels().initialize(store_->rows().view(), store_->initial(), new_keys_.data() + begin,
                       new_ids_.data() + begin, end - begin);
}

void reserve_missing(std::span<Insertion> insertions) {
  // The misses include duplicates. That is usually a good enough bound, but an index never shrinks,
  // so count the distinct keys before a table would more than double. Fail only if the exact
  // numbers do not fit either.
  try {
    const MemoryTally tally;
    for (Insertion& insertion : insertions) {
      const std::size_t misses = insertion.misses_;
      const bool would_double = misses > (1 << 16) + insertion.store_->rows().end();
      insertion.reserve(would_double ? insertion.bound_on_new_keys(misses / 8) : misses);
    }
  } catch (const std::bad_alloc&) {
    empty_pool();
    const MemoryTally tally;
    for (Insertion& insertion : insertions) {
      insertion.reserve(insertion.bound_on_new_keys(insertion.misses_));
    }
  }
}

void insert_reserved(std::span<Insertion> insertions) noexcept {
  std::size_t misses = 0;
  for (const Insertion& insertion : insertions) misses += insertion.misses_;
  parallel_for(insertions.size(), threads_for(misses, 512),
               [&](std::size_t t, int /*worker*/) { insertions[t].assign_rows(); });

  // New rows are mostly adjacent. Few, long runs keep two threads from faulting in the same page.
  std::size_t elements = 0;
  for (const Insertion& insertion : insertions) {
    elements += insertion.new_count_ * insertion.store_->dim();
  }
  const int threads = threads_for(elements, 1 << 14);
  parallel_for(threads, threads, [&](std::size_t part, int /*worker*/) {
    const std::size_t from = elements * part / threads;
    const std::size_t to = elements * (part + 1) / threads;
    std::size_t first = 0;
    for (const Insertion& insertion : insertions) {
      const std::size_t dim = insertion.store_->dim();
      const std::size_t last = first + insertion.new_count_ * dim;
      insertion.initialize((std::clamp(from, first, last) - first) / dim,
                           (std::clamp(to, first, last) - first) / dim);
      first = last;
    }
  });
}

}  // namespace keyrow::cpu
