#include "serve/table_export.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"
#include "base/sort_keys.h"
#include "serve/export_reader.h"

namespace keyrow::serve {
namespace {

using Positions = std::vector<std::uint32_t>;
constexpr std::uint32_t kNoPosition = std::numeric_limits<std::uint32_t>::max();

// A source's keys, and its rows as records.
class SourceRows {
 public:
  explicit SourceRows(const TableSource& source)
      : source_(source), keys_(source.keys()), stride_(record_bytes(source.spec)) {
    const std::string& name = source.spec.name;
    if (keys_.size() > PerfectHash::kMaxKeys) {
      fail("export", "table '", name, "' has ", keys_.size(), " rows, and the limit is ",
           PerfectHash::kMaxKeys);
    }
    if (!std::ranges::is_sorted(keys_)) sort_keys(sorted_ = keys_);
    if (const auto twice = std::ranges::adjacent_find(sorted()); twice != sorted().end())
      fail("export", "table '", name, "' has the key ", *twice, " twice");
  }

  const TableSpec& spec() const { return source_.spec; }
  std::size_t stride() const { return stride_; }
  // So many rows are read at a time.
  std::size_t chunk() const { return divide_up(std::size_t{2} << 20, 4 * spec().dim + 32); }
  Key key(std::uint32_t position) const { return keys_[position]; }

  bool has(Key key) const {
    return key != spec().padding_idx && std::ranges::binary_search(sorted(), key);
  }

  // Of all keys but padding_idx.
  Positions positions() const {
    Positions all(keys_.size());
    std::iota(all.begin(), all.end(), 0);
    std::erase_if(all, [&](std::uint32_t position) { return key(position) == spec().padding_idx; });
    return all;
  }

  // Reads these rows, and calls use(i, record) for each, on several threads.
  template <class Use>
  void encode(std::span<const std::uint32_t> positions, const Use& use) {
    if (positions.empty()) return;
    const std::size_t dim = spec().dim;
    chunk_keys_.resize(positions.size());
    std::ranges::transform(positions, chunk_keys_.begin(), [&](auto at) { return key(at); });
    values_.resize(positions.size() * dim);
    source_.read(chunk_keys_, positions, {values_.data(), positions.size(), dim});
    parallel_ranges(positions.size(), 1024, [&](std::size_t begin, std::size_t end) {
      std::string record(stride_, '\0');
      for (std::size_t i = begin; i < end; ++i) {
        encode_record(spec(), chunk_keys_[i], &values_[i * dim], record.data());
        use(i, std::string_view(record));
      }
    });
  }

 private:
  const std::vector<Key>& sorted() const { return sorted_.empty() ? keys_ : sorted_; }

  const TableSource& source_;
  std::vector<Key> keys_;
  std::vector<Key> sorted_;  // Empty if keys_ is sorted.
  std::size_t stride_;
  std::vector<Key> chunk_keys_;
  std::vector<float> values_;
};

// The first `kept` of the old segments stay, and a new one follows them unless it would be empty.
struct SegmentPlan {
  std::size_t kept = 0;
  Positions rows = {};
  std::vector<Key> tombstones = {};
};

// A new segment absorbs those before it that are not much larger, so a row is written again only a
// few times. Once the later segments are half the size of the first, all become one.
std::size_t segments_to_keep(std::span<const SegmentRecord> old, std::uint64_t changes) {
  std::size_t kept = old.size();
  while (kept > 1 && (kept == kMaxSegments || 3 * changes >= 2 * old[kept - 1].keys))
    changes += old[--kept].keys;
  for (std::size_t s = 1; s < kept; ++s) changes += old[s].keys;
  return 2 * changes >= old[0].keys ? 0 : kept;
}

// For each row, the number of the segment that holds it as it is; or one of these.
constexpr std::uint8_t kChangedRow = kMaxSegments;
constexpr std::uint8_t kNewRow = kMaxSegments + 1;

std::vector<std::uint8_t> compare_rows(SourceRows& source, const Positions& rows, Segments old) {
  std::vector<std::uint8_t> places(rows.size());
  std::vector<FoundRecord> found;
  for (std::size_t first = 0; first < rows.size(); first += source.chunk()) {
    const auto chunk =
        std::span(rows).subspan(first, std::min(source.chunk(), rows.size() - first));
    // In a loop of their own, the searches' cache misses overlap.
    found.resize(chunk.size());
    parallel_ranges(chunk.size(), 1024, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) found[i] = find_record(old, source.key(chunk[i]));
    });
    source.encode(chunk, [&](std::size_t i, std::string_view record) {
      std::uint8_t& place = places[first + i] = kNewRow;
      if (!found[i].has_row()) return;
      const bool same = record == std::string_view(found[i].record, record.size());
      place = same ? found[i].segment : kChangedRow;
    });
  }
  return places;
}

SegmentPlan plan_changes(const checkpoint::Directory& directory, SourceRows& source,
                         const TableEntry& entry) {
  const auto segments = map_segments(directory, entry);
  const Segments old = segments;
  for (const auto& segment : old) segment->file().verify();
  const Positions rows = source.positions();
  const std::vector<std::uint8_t> places = compare_rows(source, rows, old);

  std::vector<Key> removed;
  const std::size_t added = std::ranges::count(places, kNewRow);
  if (rows.size() - added != entry.rows) removed = live_keys(old);
  std::erase_if(removed, [&](Key key) { return source.has(key); });
  const std::size_t changes = added + std::ranges::count(places, kChangedRow) + removed.size();

  SegmentPlan plan = {changes == 0 ? old.size() : segments_to_keep(entry.segments, changes)};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (places[i] >= plan.kept) plan.rows.push_back(rows[i]);
  }
  for (const auto& absorbed : old.subspan(plan.kept))
    absorbed->list_keys(/*tombstones=*/true, removed);
  std::erase_if(removed, [&](Key key) {
    return !find_record(old.first(plan.kept), key).has_row() || source.has(key);
  });
  sort_keys(removed);
  std::ranges::unique_copy(removed, std::back_inserter(plan.tombstones));
  check_unchanged(old);
  return plan;
}

SegmentPlan plan_segment(const checkpoint::Directory& directory, SourceRows& source,
                         const TableEntry* old) {
  if (old == nullptr || old->segments.empty() || !have_same_records(old->spec, source.spec()))
    return {.rows = source.positions()};
  try {
    return plan_changes(directory, source, *old);
  } catch (const DamagedExport&) {
    return {.rows = source.positions()};
  }
}

SegmentRecord write_segment(checkpoint::Directory& directory, const std::string& name,
                            SourceRows& source, const SegmentPlan& plan) {
  std::vector<Key> keys;  // The rows' and then the tombstones'.
  keys.reserve(plan.rows.size() + plan.tombstones.size());
  for (const std::uint32_t position : plan.rows) keys.push_back(source.key(position));
  keys.insert(keys.end(), plan.tombstones.begin(), plan.tombstones.end());

  PerfectHash function(keys.size(), 0);
  std::vector<Pilot> pilots;
  while (pilots.empty()) {
    function.seed = new_file_seed();
    pilots = find_pilots(function, keys);
  }
  Positions owners(function.slots, kNoPosition);
  for (std::uint32_t i = 0; i < keys.size(); ++i) {
    const std::uint64_t hash = function.hash(keys[i]);
    owners[function.slot(hash, pilots[function.bucket(hash)])] = i;
  }

  BlockFileWriter file(directory, name, function.seed);
  std::string records;
  Positions positions;
  std::vector<char*> targets;
  for (std::size_t first = 0; first < owners.size(); first += source.chunk()) {
    const std::size_t count = std::min(source.chunk(), owners.size() - first);
    records.resize(count * source.stride());
    positions.clear();
    targets.clear();
    for (std::size_t slot = 0; slot < count; ++slot) {
      char* const record = &records[slot * source.stride()];
      if (const std::uint32_t owner = owners[first + slot]; owner < plan.rows.size()) {
        positions.push_back(plan.rows[owner]);
        targets.push_back(record);
      } else {
        encode_tombstone(source.spec(), keys[owner == kNoPosition ? 0 : owner], record);
      }
    }
    source.encode(positions, [&](std::size_t i, std::string_view record) {
      record.copy(targets[i], record.size());
    });
    file.append(records);
  }
  file.append({reinterpret_cast<const char*>(pilots.data()), sizeof(Pilot) * pilots.size()});
  return {file.finish(), keys.size()};
}

}  // namespace

TableEntry export_table(checkpoint::Directory& directory, const std::string& file_name,
                        const TableSource& source, const TableEntry* old) {
  SourceRows rows(source);
  const SegmentPlan plan = plan_segment(directory, rows, old);
  TableEntry entry = {source.spec, rows.positions().size()};
  for (std::size_t s = 0; s < plan.kept; ++s) entry.segments.push_back(old->segments[s]);
  if (!plan.rows.empty() || !plan.tombstones.empty())
    entry.segments.push_back(write_segment(directory, file_name, rows, plan));
  return entry;
}

}  // namespace keyrow::serve
