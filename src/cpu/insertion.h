// Gives rows to the keys that a search did not find.
//
// All memory is reserved, for all tables, before the first key goes in. Rows are handed out in the
// order of first occurrence, so they do not depend on the number of threads.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "cpu/store.h"

namespace keyrow::cpu {

// The missing keys of one table.
class Insertion {
 public:
  // Unless it `fills_rows`, new rows and their state are the caller's to fill.
  explicit Insertion(CpuStore& store, bool fills_rows = true)
      : store_(&store), fills_rows_(fills_rows) {}

  const CpuStore& store() const { return *store_; }

  // `ids` is what CpuStore::find gave for `keys`. Its misses will be filled in.
  void add(IntView keys, RowId* ids, std::size_t misses) {
    searches_.push_back({keys, ids});
    misses_ += misses;
  }

 private:
  friend void reserve_missing(std::span<Insertion> insertions);
  friend void insert_reserved(std::span<Insertion> insertions) noexcept;

  struct Search {
    IntView keys;
    RowId* ids;
  };

  void reserve(std::size_t count);
  // The number of distinct new keys. Past `max_distinct` of them, it stops and returns the misses.
  std::size_t bound_on_new_keys(std::size_t max_distinct) const;
  void assign_rows() noexcept;
  template <class Int>
  void assign_rows(const Int* keys, RowId* ids, std::size_t count) noexcept;
  void initialize(std::size_t begin, std::size_t end) const noexcept;

  CpuStore* store_;
  bool fills_rows_;
  std::vector<Search> searches_;
  std::size_t misses_ = 0;
  std::size_t reserved_ = 0;
  Buffer<Key> new_keys_;
  Buffer<RowId> new_ids_;
  std::size_t new_count_ = 0;
};

// Each insertion is for another table.
void reserve_missing(std::span<Insertion> insertions);
void insert_reserved(std::span<Insertion> insertions) noexcept;

}  // namespace keyrow::cpu
