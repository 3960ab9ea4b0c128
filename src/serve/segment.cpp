#include "serve/segment.h"

#include <algorithm>
#include <array>

#include "base/sort_keys.h"

namespace keyrow::serve {

void Segment::candidates(std::span<const Key> keys, const char** records) const {
  const bool verified = file_->verified();
  // The pilots of a run of keys are prefetched together, so that their cache misses overlap.
  constexpr std::size_t kRun = 256;
  std::array<std::uint64_t, kRun> hashes;
  for (std::size_t first = 0; first < keys.size(); first += kRun) {
    const std::size_t count = std::min(kRun, keys.size() - first);
    for (std::size_t i = 0; i < count; ++i) {
      hashes[i] = function_.hash(keys[first + i]);
      __builtin_prefetch(data_ + pilot_offset(hashes[i]));
    }
    for (std::size_t i = 0; i < count; ++i) records[first + i] = record_for(hashes[i], verified);
  }
}

void Segment::list_keys(bool tombstones, std::vector<Key>& keys) const {
  file_->verify();
  for (const char* record = data_; record < data_ + pilots_; record += stride_) {
    if (is_tombstone(record) == tombstones && candidate(key_of(record)) == record)
      keys.push_back(key_of(record));
  }
  file_->check_unchanged();
}

FoundRecord find_record(Segments segments, Key key) {
  for (std::size_t s = segments.size(); s-- > 0;) {
    if (const char* record = segments[s]->find(key)) return {record, s};
  }
  return {};
}

std::vector<Key> live_keys(Segments segments) {
  std::vector<Key> keys;
  for (std::size_t s = 0; s < segments.size(); ++s) {
    const auto first = static_cast<std::ptrdiff_t>(keys.size());
    segments[s]->list_keys(/*tombstones=*/false, keys);
    const auto is_replaced = [&](Key key) {
      return find_record(segments.subspan(s + 1), key).record != nullptr;
    };
    keys.erase(std::remove_if(keys.begin() + first, keys.end(), is_replaced), keys.end());
  }
  check_unchanged(segments);
  sort_keys(keys);
  return keys;
}

void check_unchanged(Segments segments) {
  for (const auto& segment : segments) segment->file().check_unchanged();
}

}  // namespace keyrow::serve
