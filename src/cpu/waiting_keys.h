// The counts of the keys that have not yet occurred often enough to get a row.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/snapshot.h"
#include "cpu/key_index.h"
#include "cpu/usage_tracker.h"

namespace keyrow::cpu {

class WaitingKeys {
 public:
  explicit WaitingKeys(const Limits& limits) : tracker_(limits) {}

  std::size_t size() const { return index_.size(); }
  std::size_t bytes() const { return index_.bytes() + tracker_.bytes() + end_ * sizeof(RowId); }
  const KeyIndex& keys() const { return index_; }
  const IndexView& index() const { return index_.view(); }
  const UsageTracker& tracker() const { return tracker_; }

  // Adding up to `count` keys takes these two calls first; see KeyIndex.
  void reserve(std::size_t count);
  void prepare_inserts(std::size_t count) noexcept { index_.prepare_inserts(count); }

  // Adds to a key's count, and returns the result.
  std::uint64_t count(Key key, std::uint64_t step, std::uint64_t times) noexcept;
  // For loading; reorder() must follow.
  void put(const KeyUsage& usage, std::uint64_t step) noexcept;
  void reorder() noexcept { tracker_.reorder(); }
  void forget(Key key) noexcept;
  void trim(std::uint64_t step) noexcept;

 private:
  KeyIndex index_;
  UsageTracker tracker_;
  Region free_;
  std::size_t free_count_ = 0;
  RowId end_ = 1;
};

}  // namespace keyrow::cpu
