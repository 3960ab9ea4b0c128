// Reading the rows of exported tables.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "backend/bags.h"
#include "base/parallel.h"
#include "base/shapes.h"
#include "cpu/prefetch.h"
#include "keyrow/serve/export.h"
#include "serve/row_kernels.h"
#include "serve/segment.h"
#include "table/batch.h"

namespace keyrow::serve {
namespace {

// So many keys' records are found at a time, and are still in the cache when they are summed.
constexpr std::size_t kTileKeys = 1024;
constexpr std::size_t kKeysPerThread = 4096;
constexpr std::size_t kStreamedOutputBytes = std::size_t{4} << 20;

// Reads as zeros in every format. It is not const, and so takes no room in the binary.
alignas(64) char zero_record[sizeof(Key) + 4 * kMaxExportedDim + 8];

bool is_row_of(const char* record, Key key) {
  return record != zero_record && key_of(record) == key;
}

// Later segments replace a candidate of the first.
const char* newer_of(const char* older, const char* candidate, Key key) {
  if (key_of(candidate) != key) return older;
  return is_tombstone(candidate) ? zero_record : candidate;
}

// Gives each key a record, which is its row if is_row_of() says so.
void find_candidates(Segments segments, std::span<const Key> keys, const char** records) {
  if (segments.empty()) {
    std::fill_n(records, keys.size(), zero_record);
    return;
  }
  segments[0]->candidates(keys, records);
  std::array<const char*, kTileKeys> newer;
  for (const auto& segment : segments.subspan(1)) {
    for (std::size_t at = 0; at < keys.size(); at += kTileKeys) {
      const std::size_t count = std::min(kTileKeys, keys.size() - at);
      segment->candidates(keys.subspan(at, count), newer.data());
      for (std::size_t i = 0; i < count; ++i)
        records[at + i] = newer_of(records[at + i], newer[i], keys[at + i]);
    }
  }
}

// Some bags of one table, with the records of their keys.
struct FoundBags {
  const Key* keys;
  const char* const* records;
  std::size_t bags;
  const std::uint32_t* offsets = nullptr;  // As in RowSums.
  const float* weights = nullptr;
};

void sum_bags(const ExportedTable& table, const FoundBags& found, float* output, std::size_t stride,
              bool streams = false) {
  const TableSpec& spec = table.spec();
  const std::size_t exact = spec.format == RowFormat::kFloat32 ? spec.dim : spec.exact_columns;
  RowSums job = {.records = found.records,
                 .keys = found.keys,
                 .zeros = zero_record,
                 .record_bytes = table.segments().empty() ? 1 : table.segments()[0]->stride(),
                 .weights = found.weights,
                 .bags = found.bags,
                 .offsets = found.offsets,
                 .format = RowFormat::kFloat32,
                 .start = sizeof(Key),
                 .columns = exact,
                 .output = output,
                 .stride = stride,
                 .streams = streams && exact % 16 == 0};
  if (exact > 0) row_kernels().sum(job);
  if (exact == spec.dim) return;
  job.format = spec.format;
  job.start += 4 * exact;
  job.columns = spec.dim - exact;
  job.output += exact;
  row_kernels().sum(job);
}

std::size_t count_misses(const TableSpec& spec, std::span<const Key> keys,
                         const char* const* records) {
  std::size_t misses = 0;
  for (std::size_t i = 0; i < keys.size(); ++i)
    misses += !is_row_of(records[i], keys[i]) && keys[i] != spec.padding_idx ? 1 : 0;
  return misses;
}

// A copy, in case another thread writes to the caller's keys.
void copy_keys(IntView keys, Key* to) {
  keys.visit([&](const auto* from) { std::copy_n(from, keys.size(), to); });
}

// Calls use(first, keys, records) for each run of keys.
template <class Use>
void for_found_keys(const ExportedTable& table, IntView keys, const Use& use) {
  std::array<Key, kTileKeys> copies;
  std::array<const char*, kTileKeys> records;
  for (std::size_t first = 0; first < keys.size(); first += kTileKeys) {
    const std::span<const Key> run(copies.data(), std::min(kTileKeys, keys.size() - first));
    copy_keys(keys.subview(first, run.size()), copies.data());
    find_candidates(table.segments(), run, records.data());
    use(first, run, records.data());
  }
  check_unchanged(table.segments());
}

void mark_found(std::span<const Key> keys, const char* const* records, bool* found) {
  for (std::size_t i = 0; i < keys.size(); ++i) found[i] = is_row_of(records[i], keys[i]);
}

void check_found_size(const char* operation, std::span<bool> found, IntView keys) {
  if (found.size() != keys.size())
    fail(operation, "the result has ", found.size(), " places for ", keys.size(), " keys");
}

void divide_by_counts(const TableSpec& spec, const FoundBags& found, MatrixView<float> sums) {
  for (std::size_t bag = 0; bag < found.bags; ++bag) {
    const std::span keys(found.keys + (found.offsets[bag] - found.offsets[0]),
                         found.offsets[bag + 1] - found.offsets[bag]);
    const std::size_t count =
        keys.size() - (spec.padding_idx ? std::ranges::count(keys, *spec.padding_idx) : 0);
    if (count < 2) continue;
    const float factor = 1 / static_cast<float>(count);
    for (float& value : std::span(sums.data + bag * sums.stride, spec.dim)) value *= factor;
  }
}

// Some samples of one feature.
struct PoolingTile {
  std::size_t feature;
  std::size_t column;
  std::size_t first;
  std::size_t samples;
};

// Returns the number of misses, if they are wanted.
std::size_t pool_tile(const ExportedFeature& feature, const JaggedBatch& batch,
                      const InputBags& input, const PoolingTile& tile, MatrixView<float> output,
                      bool counts_misses) {
  const ExportedTable& table = *feature.table;
  const std::uint32_t* const offsets = input.offsets ? input.offsets + tile.first : nullptr;
  const std::size_t first = input.first + (offsets ? offsets[0] : tile.first);
  const std::size_t count = offsets ? offsets[tile.samples] - offsets[0] : tile.samples;
  const Buffer<Key> keys(count);
  const Buffer<const char*> records(count);
  copy_keys(batch.keys.subview(first, count), keys.data());
  find_candidates(table.segments(), {keys.data(), count}, records.data());

  const FoundBags found = {keys.data(), records.data(), tile.samples, offsets,
                           batch.weights ? batch.weights->data() + first : nullptr};
  const MatrixView<float> sums = {output.data + tile.first * output.stride + tile.column,
                                  tile.samples, table.dim(), output.stride};
  const bool divides = feature.pooling == Pooling::kMean && offsets != nullptr;
  const bool streams =
      !divides && 4 * output.rows * output.columns >= kStreamedOutputBytes &&
      (reinterpret_cast<std::uintptr_t>(sums.data) | 4 * sums.stride | 4 * sums.columns) % 64 == 0;
  sum_bags(table, found, sums.data, sums.stride, streams);
  if (divides) divide_by_counts(table.spec(), found, sums);
  return counts_misses ? count_misses(table.spec(), {keys.data(), count}, records.data()) : 0;
}

}  // namespace

ExportedTable::ExportedTable(TableSpec spec, std::size_t rows,
                             std::vector<std::shared_ptr<const Segment>> segments)
    : spec_(std::move(spec)), rows_(rows), segments_(std::move(segments)) {}

std::vector<Key> ExportedTable::keys() const { return live_keys(segments_); }

void ExportedTable::contains(IntView keys, std::span<bool> found) const {
  check_found_size("contains", found, keys);
  for_found_keys(*this, keys, [&](std::size_t first, auto run, const char* const* records) {
    mark_found(run, records, &found[first]);
  });
}

std::size_t ExportedTable::lookup(IntView keys, MatrixView<float> rows,
                                  std::span<bool> found) const {
  check_shape("lookup", "the result", rows, keys.size(), dim());
  if (!found.empty()) check_found_size("lookup", found, keys);
  std::size_t misses = 0;
  for_found_keys(*this, keys, [&](std::size_t first, auto run, const char* const* records) {
    sum_bags(*this, {run.data(), records, run.size()}, rows.data + first * rows.stride,
             rows.stride);
    misses += count_misses(spec_, run, records);
    if (!found.empty()) mark_found(run, records, &found[first]);
  });
  return misses;
}

void read_rows(std::span<RowRequest> requests) {
  constexpr std::size_t kRun = 32;
  std::array<std::array<const char*, kMaxSegments>, kRun> candidates;
  for (std::size_t first = 0; first < requests.size(); first += kRun) {
    const auto run = requests.subspan(first, std::min(kRun, requests.size() - first));
    for (const RowRequest& request : run) {
      for (const auto& segment : request.table->segments()) {
        cpu::prefetch_line(segment->pilot_address(request.key));
        cpu::prefetch_line(segment->file().stored_seed());
      }
    }
    for (std::size_t i = 0; i < run.size(); ++i) {
      const Segments segments = run[i].table->segments();
      for (std::size_t s = 0; s < segments.size(); ++s) {
        candidates[i][s] = segments[s]->candidate(run[i].key);
        cpu::prefetch(candidates[i][s], std::min<std::size_t>(segments[s]->stride(), 256), true);
      }
    }
    for (std::size_t i = 0; i < run.size(); ++i) {
      RowRequest& request = run[i];
      const Segments segments = request.table->segments();
      const char* record = zero_record;
      for (std::size_t s = 0; s < segments.size(); ++s)
        record = newer_of(record, candidates[i][s], request.key);
      request.found = record != zero_record;
      if (request.table->spec().format == RowFormat::kFloat32) {
        std::memcpy(request.row, record + sizeof(Key), sizeof(float) * request.table->dim());
      } else {
        sum_bags(*request.table, {&request.key, &record, 1}, request.row, 0);
      }
      check_unchanged(segments);
    }
  }
}

void lookup(std::span<const ExportedFeature> features, const JaggedBatch& batch,
            MatrixView<float> output, std::span<std::size_t> misses) {
  check_sizes(batch);
  if (!misses.empty() && misses.size() != features.size())
    fail("lookup", "there are ", misses.size(), " counts for ", features.size(), " features");
  const HostBags bags(batch);
  std::vector<PoolingTile> tiles;
  std::size_t columns = 0;
  std::size_t work = 0;
  for (std::size_t f = 0; f < features.size(); ++f) {
    if (features[f].input >= batch.inputs)
      fail("lookup", "a feature reads input ", features[f].input, " of a batch with ",
           batch.inputs);
    const std::size_t keys = std::max(bags[features[f].input].count, batch.samples);
    const std::size_t step = divide_up(batch.samples, keys / kTileKeys + 1);
    for (std::size_t first = 0; first < batch.samples; first += step)
      tiles.push_back({f, columns, first, std::min(step, batch.samples - first)});
    columns += features[f].table->dim();
    work += keys;
  }
  check_shape("lookup", "the output", output, batch.samples, columns);

  std::ranges::fill(misses, 0);
  parallel_for(tiles.size(), threads_for(work, kKeysPerThread), Scheduling::kWorkStealing,
               [&](std::size_t t, int /*worker*/) {
                 const ExportedFeature& feature = features[tiles[t].feature];
                 const std::size_t count = pool_tile(feature, batch, bags[feature.input], tiles[t],
                                                     output, !misses.empty());
                 if (count > 0) std::atomic_ref(misses[tiles[t].feature]) += count;
               });
  for (const ExportedFeature& feature : features) check_unchanged(feature.table->segments());
}

}  // namespace keyrow::serve
