#include "checkpoint/loader.h"

#include <algorithm>
#include <exception>
#include <set>
#include <system_error>

#include "base/error.h"
#include "base/memory_check.h"
#include "base/parallel.h"
#include "checkpoint/json.h"
#include "checkpoint/names.h"
#include "checkpoint/part_reader.h"
#include "checkpoint/saver.h"
#include "table/coefficients.h"
#include "table/snapshot.h"
#include "table/state.h"

namespace keyrow {
namespace checkpoint {
namespace {

constexpr int kMaxReaders = 16;
constexpr std::size_t kSmallTable = std::size_t{64} << 10;  // In bytes.

// An estimate of the rows that this rank will hold, for reserving memory.
std::uint64_t rows_for(const TableRecord& record, const Placement& placement) {
  return placement.holds_any() ? record.counters.rows / placement.shard_count() : 0;
}

// Whether the table takes all saved rows as they are, and each key was saved once.
bool is_exact_copy(const TableRecord& record, const TableState& table) {
  std::uint64_t rows = 0;
  for (const Part& part : record.parts) {
    if (part.kind == PartKind::kRemoved) return false;
    if (part.kind == PartKind::kRows) rows += part.count;
  }
  return rows == record.counters.rows && table.options.dtype == record.options.dtype &&
         table.placement.holds_any() && table.placement.shard_count() == 1;
}

}  // namespace

Loader::Loader(std::shared_ptr<const Directory> directory) : directory_(std::move(directory)) {
  const std::optional<std::string> text = read_manifest_text(*directory_);
  if (!text) {
    throw std::system_error(ENOENT, std::generic_category(),
                            manifest_path() + ": there is no checkpoint");
  }
  try {
    manifest_ = parse_manifest(*text);
  } catch (const Malformed& error) {
    fail("load", manifest_path(), " ", error.what());
  }
}

std::string Loader::manifest_path() const { return directory_->path_of(kManifestName); }

std::string Loader::path_of(const std::string& role) const {
  const auto file = manifest_.files.find(role);
  return directory_->path_of(file != manifest_.files.end() ? file->second.name : kManifestName);
}

const TensorReader* Loader::file(const std::string& role) {
  if (!manifest_.files.contains(role)) return nullptr;
  if (!files_.contains(role)) {
    TensorReader reader(*directory_, manifest_.files.at(role));
    reader.verify_checksum();
    files_.emplace(role, std::move(reader));
  }
  return &files_.at(role);
}

std::optional<std::vector<TensorInfo>> Loader::tensors(const std::string& role) {
  const TensorReader* reader = file(role);
  return reader != nullptr ? std::optional(reader->tensors()) : std::nullopt;
}

void Loader::read(const std::string& role, std::size_t tensor, std::uint64_t offset,
                  std::span<char> bytes) {
  const TensorReader* reader = file(role);
  if (reader == nullptr) fail("load", "there is no file for ", role);
  reader->read(reader->tensors().at(tensor), offset, bytes);
}

LoadResult Loader::match(std::span<const CheckpointTable> tables, bool strict) {
  check_distinct("load", tables);
  LoadResult result;
  matches_.clear();
  seeds_.clear();
  std::set<const TableRecord*> used;
  for (const CheckpointTable& entry : tables) {
    const TableLocks locks(entry.table, Access::kRead);
    const TableState& table = state_of(entry.table);
    const std::string label = label_of(entry.module, table.options.name);
    const TableRecord* record = manifest_.find(entry.module, table.options.name);
    seeds_.push_back(record != nullptr ? std::optional(record->options.seed) : std::nullopt);
    if (record == nullptr) {
      result.missing.push_back(label);
      continue;
    }
    if (record->options.dim != table.options.dim) {
      fail("load", manifest_path(), ": table '", label, "' was saved with dim ",
           record->options.dim, ", and has dim ", table.options.dim, " here");
    }
    if (entry.optimizer != nullptr) table.check_optimizer("load", identity_of(*entry.optimizer));
    const bool with_state =
        entry.optimizer != nullptr && record->optimizer && record->optimizer->rule == table.rule;
    if (entry.optimizer != nullptr && !with_state) {
      if (strict && record->optimizer) {
        fail("load", manifest_path(), ": table '", label, "' was saved with the state of ",
             name_of(record->optimizer->rule), ", and its optimizer here needs that of ",
             name_of(table.rule));
      }
      result.missing.push_back("optimizer:" + label);
    }
    matches_.push_back({entry, record, with_state, needs_usage_estimate(*record, entry)});
    used.insert(record);
  }
  for (const TableRecord& record : manifest_.tables) {
    if (!used.contains(&record))
      result.unexpected.push_back(label_of(record.module, record.options.name));
  }
  if (strict && !(result.missing.empty() && result.unexpected.empty())) {
    fail("load", manifest_path(), " has other tables:",
         result.missing.empty() ? "" : " it lacks " + quoted_list(result.missing) + ";",
         result.unexpected.empty() ? "" : " it also has " + quoted_list(result.unexpected) + ";",
         " without strict, what matches is loaded");
  }
  replacements_ = std::vector<Replacement>(matches_.size());
  return result;
}

// Throws if LFU would have to choose among the rows without knowing which are used most.
bool Loader::needs_usage_estimate(const TableRecord& record, const CheckpointTable& entry) const {
  const TableState& table = state_of(entry.table);
  if (!table.options.max_rows || evicts(record.options)) return false;
  const bool possible = UsageEstimate::is_possible(*directory_, record);
  const bool has_sums =
      possible && record.optimizer && (record.optimizer->width > 0 || entry.rows_hold_counts);
  if (table.options.eviction == Eviction::kLfu && !has_sums &&
      rows_over_limit(table.options, rows_for(record, table.placement)) > 0) {
    fail("load", manifest_path(), ": table '", label_of(record.module, record.options.name),
         "' has ", record.counters.rows,
         " rows, more than its limit here, and neither counts nor optimizer state that tell LFU "
         "which are the busiest; raise the limit, or evict by LRU");
  }
  return possible;
}

void Loader::add_checks(std::vector<Check>& checks, const TableRecord& record, bool with_state,
                        const TableOptions& options, const Store* filled) {
  const auto copy_of = [&](Field field, std::uint64_t first, std::uint64_t count) {
    const std::string_view all = filled != nullptr ? filled->loaded(field) : "";
    const std::size_t item = all.size() / std::max<std::uint64_t>(record.counters.rows, 1);
    return all.substr(first * item, count * item);
  };
  std::uint64_t first = 0;
  for (const Part& part : record.parts) {
    const std::uint64_t rows = part.kind == PartKind::kRows ? part.count : 0;
    if (with_state && part.state)
      checks.push_back({&record, &part, true, options, copy_of(Field::kState, first, rows)});
    checks.push_back({&record, &part, false, options, copy_of(Field::kRow, first, rows)});
    first += rows;
  }
}

void Loader::run(const std::vector<Check>& checks) const {
  std::size_t bytes = 0;
  for (const Check& check : checks) bytes += check.part->file.bytes;
  parallel_for(checks.size(), std::min(threads_for(bytes, kChunkBytes), kMaxReaders),
               [&](std::size_t c, int /*worker*/) {
                 const auto& [record, part, is_state, options, copy] = checks[c];
                 const TensorReader file(*directory_, is_state ? *part->state : part->file);
                 file.verify_checksum(is_state ? "state" : "rows", copy);
                 if (is_state) return file.expect(record->state_tensors_of(*part));
                 check_part(*directory_, *record, *part, options);
               });
}

// If the checkpoint clearly cannot fit in memory, this fails while the tables still have their
// rows.
void Loader::check_memory() const {
  std::uint64_t needed = 0;
  std::uint64_t held = 0;
  for (std::size_t m = 0; m < matches_.size(); ++m) {
    const TableLocks locks(matches_[m].entry.table, Access::kRead);
    const TableState& table = state_of(matches_[m].entry.table);
    if (table.device.type != DeviceType::kCpu || replacements_[m].is_filled) continue;
    needed += rows_for(*matches_[m].record, table.placement) *
              (row_bytes_of(table.options) + table.layout.width * sizeof(float) + 24);
    held += table.store->stats().bytes;
  }
  expect_memory(needed - std::min(needed, held));
}

// Where the tables are new, their replacements take hardly more memory beside them than in their
// place. Those are filled first and verified in memory, so that the files are read only once.
void Loader::fill_early() {
  check_memory();
  const TableLocks locks(matched_tables(), Access::kRead);
  const auto is_small = [](const TableState* table) {
    return table->device.type == DeviceType::kCpu && table->store->stats().bytes <= kSmallTable;
  };
  if (!std::ranges::all_of(locks.tables(), is_small)) return;
  for (std::size_t m = 0; m < matches_.size(); ++m) {
    const Match& match = matches_[m];
    if (match.estimates_usage || !is_exact_copy(*match.record, state_of(match.entry.table)))
      continue;
    Replacement replacement = replacement_for(match);
    fill(match, *replacement.store);
    replacement.is_filled = true;
    replacements_[m] = std::move(replacement);
  }
}

void Loader::verify_tables() {
  std::exception_ptr failure;
  try {
    fill_early();
  } catch (const std::exception&) {
    failure = std::current_exception();  // If a file is damaged, the checks name that instead.
  }
  std::vector<Check> checks;
  for (std::size_t m = 0; m < matches_.size(); ++m) {
    const auto& [entry, record, with_state, estimates_usage] = matches_[m];
    // Each rank that holds a shard of a table checks a part of its files.
    const Placement& placement = state_of(entry.table).placement;
    std::vector<Check> all;
    if (placement.holds_any()) {
      add_checks(all, *record, with_state || estimates_usage, entry.table.options(),
                 replacements_[m].store.get());
    }
    for (const Check& check : all) {
      if ((check.part - record->parts.data()) % placement.shard_count() == placement.shard_index())
        checks.push_back(check);
    }
  }
  run(checks);
  if (failure) std::rethrow_exception(failure);
  check_memory();
}

void Loader::verify_all() {
  for (const auto& entry : manifest_.files) file(entry.first);
  std::vector<Check> checks;
  for (const TableRecord& record : manifest_.tables)
    add_checks(checks, record, true, record.options);
  run(checks);
}

std::vector<Table> Loader::matched_tables() const {
  std::vector<Table> tables;
  tables.reserve(matches_.size());
  for (const Match& match : matches_) tables.push_back(match.entry.table);
  return tables;
}

void Loader::abandon() const {
  if (!applied_) return;
  const TableLocks locks(matched_tables(), Access::kWrite);
  for (TableState* table : locks.tables()) table->half_loaded = true;
}

// These two need the table locked.
Loader::Replacement Loader::replacement_for(const Match& match) {
  const TableState& table = state_of(match.entry.table);
  StateLayout layout = table.layout;
  if (match.with_state) {
    table.check_optimizer("load", identity_of(*match.entry.optimizer));
    layout.initial = match.record->optimizer->initial;
  }
  return {table.new_store(*table.backend, match.record->options.seed, layout), layout};
}

void Loader::fill(const Match& match, Store& store) const {
  const auto& [entry, record, with_state, estimates_usage] = match;
  const TableState& table = state_of(entry.table);
  const Placement& placement = table.placement;
  store.expect_rows(rows_for(*record, placement));
  std::optional<UsageEstimate> estimate;
  if (estimates_usage)
    estimate.emplace(*directory_, *record, table.options, entry.rows_hold_counts);
  for (const Part& part : record->parts)
    apply_part(*directory_, *record, part, with_state, estimate ? &*estimate : nullptr,
               table.options, placement, store);
  store.finish_loading(placement.shard_index() == 0 ? record->counters : TableStats());
  const std::uint64_t rows = store.totals().stats.rows;
  if (placement.shard_count() == 1 && rows != record->counters.rows) {
    fail("load", manifest_path(), " promises ", record->counters.rows, " rows for table '",
         table.options.name, "', and its files hold ", rows);
  }
}

std::vector<std::optional<std::uint64_t>> Loader::apply() {
  std::vector<std::optional<std::uint64_t>> seeds = seeds_;
  TableLocks locks(matched_tables(), Access::kWrite);
  for (std::size_t m = 0; m < matches_.size(); ++m) {
    // Another thread may have moved the table, or given it another optimizer.
    Replacement fresh = replacement_for(matches_[m]);
    const bool is_on_cpu = state_of(matches_[m].entry.table).device.type == DeviceType::kCpu;
    if (!replacements_[m].is_filled || replacements_[m].layout != fresh.layout || !is_on_cpu)
      replacements_[m] = std::move(fresh);
  }
  applied_ = true;
  // All old rows go first, so that memory never holds more than the old or the new model.
  for (std::size_t m = 0; m < matches_.size(); ++m) {
    const auto& [entry, record, with_state, estimates_usage] = matches_[m];
    TableState& table = state_of(entry.table);
    locks.replace_store(table, std::move(replacements_[m].store));
    table.layout = replacements_[m].layout;
    table.seed = record->options.seed;
    table.steps = with_state && table.placement.holds_any() ? record->optimizer->steps : 0;
    table.half_loaded = true;
  }
  for (std::size_t m = 0; m < matches_.size(); ++m) {
    const auto& [entry, record, with_state, estimates_usage] = matches_[m];
    TableState& table = state_of(entry.table);
    Store& store = *table.store;
    if (!table.placement.holds_any()) continue;
    if (!std::exchange(replacements_[m].is_filled, false)) fill(matches_[m], store);
    const StoreTotals totals = store.totals();
    if (table.options.dtype == record->options.dtype &&
        evicts(table.options) == evicts(record->options)) {
      table.journal.update_tracking(store, /*may_restart_log=*/true);
      table.journal.add(store, {manifest_.id, entry.module, with_state, totals}, "");
    }
  }
  for (TableState* table : locks.tables()) table->half_loaded = false;
  return seeds;
}

}  // namespace checkpoint

std::unique_ptr<CheckpointReader> CheckpointReader::open(const std::filesystem::path& path) {
  using checkpoint::Directory;
  return std::make_unique<checkpoint::Loader>(Directory::open(path, Directory::Use::kLoad));
}

}  // namespace keyrow
