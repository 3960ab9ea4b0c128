// One file of a table: records in the slots of a perfect hash, and then its pilots.
//
// A table is a list of segments. The first has all of its rows at one time, and each later one the
// rows that have changed since, and tombstones.
#pragma once

#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "base/parallel.h"
#include "serve/block_file.h"
#include "serve/perfect_hash.h"
#include "serve/row_encoding.h"

namespace keyrow::serve {

// A search looks into each of a table's segments.
constexpr std::size_t kMaxSegments = 4;

struct SegmentRecord {
  BlockFileRecord file;
  std::uint64_t keys = 0;  // Tombstones included. At least 1.

  friend bool operator==(const SegmentRecord&, const SegmentRecord&) = default;
};

inline std::uint64_t segment_payload(const TableSpec& spec, std::uint64_t keys) {
  const PerfectHash function(keys, 0);
  return round_up(function.slots * record_bytes(spec) + function.buckets * sizeof(Pilot), 8);
}

// A slot that no key has repeats a key that belongs elsewhere, and so matches no search.
class Segment {
 public:
  Segment(std::shared_ptr<const BlockFile> file, std::uint64_t keys, const TableSpec& spec)
      : file_(std::move(file)),
        function_(keys, file_->record().seed),
        data_(file_->data()),
        stride_(record_bytes(spec)),
        pilots_(function_.slots * stride_) {}

  const BlockFile& file() const { return *file_; }
  std::size_t stride() const { return stride_; }

  // For a prefetch.
  const char* pilot_address(Key key) const { return data_ + pilot_offset(function_.hash(key)); }

  // The only record that can be this key's, verified but not yet read.
  const char* candidate(Key key) const {
    return record_for(function_.hash(key), file_->verified());
  }
  void candidates(std::span<const Key> keys, const char** records) const;

  // The key's record, which may be a tombstone; or null.
  const char* find(Key key) const {
    const char* const record = candidate(key);
    return key_of(record) == key ? record : nullptr;
  }

  // Appends the keys of its tombstones, or else of its rows.
  void list_keys(bool tombstones, std::vector<Key>& keys) const;

 private:
  std::uint64_t pilot_offset(std::uint64_t hash) const {
    return pilots_ + sizeof(Pilot) * function_.bucket(hash);
  }
  const char* record_for(std::uint64_t hash, bool verified) const {
    const std::uint64_t pilot_at = pilot_offset(hash);
    if (!verified) file_->need(pilot_at, sizeof(Pilot));
    Pilot pilot = 0;
    std::memcpy(&pilot, data_ + pilot_at, sizeof pilot);
    const std::uint64_t record = function_.slot(hash, pilot) * stride_;
    if (!verified) file_->need(record, stride_);
    return data_ + record;
  }

  std::shared_ptr<const BlockFile> file_;
  PerfectHash function_;
  const char* data_;
  std::size_t stride_;
  std::uint64_t pilots_;  // Their offset.
};

using Segments = std::span<const std::shared_ptr<const Segment>>;

// The newest record of a key, which may be a tombstone, and the number of its segment.
struct FoundRecord {
  const char* record = nullptr;
  std::size_t segment = 0;

  bool has_row() const { return record != nullptr && !is_tombstone(record); }
};

FoundRecord find_record(Segments segments, Key key);

// The keys that have a row, ascending.
std::vector<Key> live_keys(Segments segments);

// After reading: see BlockFile.
void check_unchanged(Segments segments);

}  // namespace keyrow::serve
