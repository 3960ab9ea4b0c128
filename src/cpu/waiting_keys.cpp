#include "cpu/waiting_keys.h"

#include <limits>

#include "base/error.h"
#include "keyrow/errors.h"

namespace keyrow::cpu {

void WaitingKeys::reserve(std::size_t count) {
  const std::size_t end = end_ + count - std::min(count, free_count_);
  if (end > std::numeric_limits<RowId>::max()) {
    fail<OutOfMemory>("step", end, " keys cannot wait for admission; set max_rows or ttl_steps");
  }
  tracker_.reserve(end);
  free_.reserve(end * sizeof(RowId));
  index_.reserve(count);
}

std::uint64_t WaitingKeys::count(Key key, std::uint64_t step, std::uint64_t times) noexcept {
  const RowId spare = free_count_ > 0 ? free_.data<RowId>()[free_count_ - 1] : end_;
  const RowId id = index_.insert(key, spare);
  if (id != spare) {
    tracker_.touch(id, step, times);
    return tracker_[id].count;
  }
  if (free_count_ > 48) prefetch_line(&tracker_[free_.data<RowId>()[free_count_ - 48]]);
  if (free_count_ > 0) {
    --free_count_;
  } else {
    ++end_;
  }
  tracker_.add({key, id}, times, step);
  return times;
}

void WaitingKeys::put(const KeyUsage& usage, std::uint64_t step) noexcept {
  count(usage.key, step, 1);
  tracker_.overwrite(index_.find(usage.key), usage.count, step - usage.age);
}

void WaitingKeys::forget(Key key) noexcept {
  const RowId id = index_.erase(key);
  if (id == kNoRow) return;
  tracker_.remove(id);
  free_.data<RowId>()[free_count_++] = id;
}

void WaitingKeys::trim(std::uint64_t step) noexcept {
  evict(tracker_, index_, step,
        [&](Key /*key*/, RowId id) { free_.data<RowId>()[free_count_++] = id; });
}

}  // namespace keyrow::cpu
