#include "cpu/insertion.h"

#include <algorithm>
#include <array>
#include <new>

#include "base/parallel.h"

namespace keyrow::cpu {

void Insertion::reserve() {
  try {
    reserve_for(misses_);
  } catch (const std::bad_alloc&) {
    // The misses include duplicates. Give up only if the true number does not fit either.
    empty_pool();
    reserve_for(count_distinct());
  }
}

void Insertion::reserve_for(std::size_t count) {
  new_keys_ = Buffer<Key>(count);
  new_ids_ = Buffer<RowId>(count);
  store_->rows_.reserve(count);
  store_->index_.reserve(count);
  reserved_ = count;
}

std::size_t Insertion::count_distinct() const {
  std::vector<Key> missing;
  missing.reserve(misses_);
  for (const auto& [keys, ids] : searches_) {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (ids[i] == kNoRow && keys[i] != store_->padding_) missing.push_back(keys[i]);
    }
  }
  std::sort(missing.begin(), missing.end());
  return std::unique(missing.begin(), missing.end()) - missing.begin();
}

template <class Int>
void Insertion::assign_rows(const Int* keys, RowId* ids, std::size_t count) noexcept {
  KeyIndex& index = store_->index_;
  RowStorage& rows = store_->rows_;
  constexpr std::size_t kAhead = 16;
  std::array<std::uint16_t, 1024> missing;
  for (std::size_t at = 0; at < count; at += missing.size()) {
    std::size_t size = 0;
    for (std::size_t i = 0; i < std::min(missing.size(), count - at); ++i) {
      missing[size] = static_cast<std::uint16_t>(i);
      size += ids[at + i] == kNoRow ? 1 : 0;
    }
    for (std::size_t m = 0; m < size + kAhead; ++m) {
      if (m < size) __builtin_prefetch(index.view().home(keys[at + missing[m]]), 1);
      if (m < kAhead) continue;
      const std::size_t i = at + missing[m - kAhead];
      const Key key = keys[i];
      if (key == store_->padding_) continue;
      if (new_count_ == reserved_) {
        store_->find(IntView(&key, 1), ids + i);  // Only duplicates are left.
        continue;
      }
      const RowId spare = rows.next();
      ids[i] = index.insert(key, spare);
      if (ids[i] != spare) continue;
      rows.take(key);
      new_keys_[new_count_] = key;
      new_ids_[new_count_++] = spare;
    }
  }
}

void Insertion::assign_rows() noexcept {
  store_->index_.make_way(reserved_);
  for (const Search& search : searches_) {
    search.keys.visit([&](const auto* keys) { assign_rows(keys, search.ids, search.keys.size()); });
  }
  store_->inserts_ += new_count_;
}

void Insertion::initialize(std::size_t begin, std::size_t end) const noexcept {
  kernels().initialize(store_->rows_.view(), store_->initial_, new_keys_.data() + begin,
                       new_ids_.data() + begin, end - begin);
}

void insert_missing(std::span<Insertion> insertions) {
  std::size_t misses = 0;
  for (Insertion& insertion : insertions) {
    insertion.reserve();
    misses += insertion.misses_;
  }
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
