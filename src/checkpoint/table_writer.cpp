#include "checkpoint/table_writer.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/buffer.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/sort_keys.h"
#include "checkpoint/names.h"

namespace keyrow::checkpoint {
namespace {

// A thread writes or verifies one file at a time, so a large table is cut into parts of this size.
constexpr std::size_t kPartBytes = std::size_t{512} << 20;
constexpr int kMaxThreads = 16;

// A checkpoint with more is compacted, well before its manifest outgrows what can be read.
constexpr std::size_t kMaxFilesToExtend = 50'000;
constexpr std::size_t kMaxIncrements = 16;
constexpr std::uint64_t kMinBytesToCompact = 64 << 10;

// Whether a table has too many increments, or its files take twice the room of a full save. Only
// the manifest decides, so all ranks agree.
bool needs_compaction(const TableRecord& saved) {
  const Part whole = {PartKind::kRows, saved.counters.rows};
  std::uint64_t full_bytes = saved.optimizer ? saved.state_tensors_of(whole)[0].bytes() : 0;
  for (const TensorInfo& tensor : saved.tensors_of(whole)) full_bytes += tensor.bytes();
  std::uint64_t bytes = 0;
  std::set<std::string_view> saves;
  for (const Part& part : saved.parts) {
    if (part.kind == PartKind::kWaiting) continue;
    bytes += part.file.bytes + (part.state ? part.state->bytes : 0);
    saves.insert(save_id_of(part.file.name));
  }
  return saves.size() > kMaxIncrements || bytes >= std::max(2 * full_bytes, kMinBytesToCompact);
}

std::string_view text_of(const void* data, std::size_t bytes) {
  return {static_cast<const char*>(data), bytes};
}

void write_tensor(TensorWriter& file, const TensorInfo& tensor, const Store& store,
                  KeyKind key_kind, std::span<const Key> keys) {
  if (tensor.name == "keys") return file.append(text_of(keys.data(), keys.size_bytes()));
  const Field field = tensor.name == "rows"    ? Field::kRow
                      : tensor.name == "state" ? Field::kState
                                               : Field::kUsage;
  const std::size_t bytes = tensor.bytes() / keys.size();
  const std::size_t read_bytes = field == Field::kUsage ? sizeof(KeyUsage) : bytes;
  const std::size_t chunk_keys =
      std::min(keys.size(), std::max<std::size_t>(kChunkBytes / (read_bytes + 8), 1));
  const Buffer<std::int64_t> chunk(divide_up(chunk_keys * read_bytes, 8));
  for (std::size_t at = 0; at < keys.size(); at += chunk_keys) {
    const std::size_t count = std::min(chunk_keys, keys.size() - at);
    store.read(key_kind, field, keys.subspan(at, count), chunk.data());
    for (std::size_t i = 0; field == Field::kUsage && i < count; ++i) {
      chunk[2 * i] = chunk[3 * i + 1];
      chunk[2 * i + 1] = chunk[3 * i + 2];
    }
    file.append(text_of(chunk.data(), count * bytes));
  }
}

TableRecord record_of(const CheckpointTable& entry, const StoreTotals& totals) {
  const TableState& table = state_of(entry.table);
  TableRecord record = {entry.module, table.options, totals.stats, std::nullopt, {}};
  record.options.seed = table.seed;
  if (entry.optimizer != nullptr) {
    table.check_optimizer("save", identity_of(*entry.optimizer));
    record.optimizer = {table.rule, table.steps, table.layout.width, table.layout.initial};
  }
  return record;
}

}  // namespace

TableWriter::TableWriter(Directory& directory, std::string id, const Manifest* old,
                         FileChecker& checker, int writer, int writers)
    : directory_(directory),
      id_(std::move(id)),
      old_(old),
      checker_(checker),
      old_files_(old != nullptr ? old->all_files().size() : 0),
      next_number_(writer),
      writers_(writers) {}

bool TableWriter::can_extend(const CheckpointTable& entry) const {
  const TableState& table = state_of(entry.table);
  table.check_intact("save");
  const StoreTotals totals = table.store->totals();
  TableRecord record = record_of(entry, totals);
  return continue_chain(table, totals, record) != nullptr;
}

TableRecord TableWriter::write(const CheckpointTable& entry, bool incremental) {
  TableState& table = state_of(entry.table);
  table.check_intact("save");
  const Store& store = *table.store;
  const StoreTotals totals = store.totals();
  TableRecord record = record_of(entry, totals);
  const Baseline* baseline = incremental ? continue_chain(table, totals, record) : nullptr;
  if (incremental && baseline == nullptr && table.placement.shard_count() > 1) {
    fail("save", "table '", table.options.name,
         "' or its checkpoint changed while the ranks were saving it; save again");
  }
  const std::size_t size =
      std::min<std::size_t>(kWindow, std::max(totals.stats.rows, totals.waiting) + (1 << 16));
  window_.reserve(size * sizeof(Key));
  const std::span<Key> buffer(window_.data<Key>(), size);
  for (std::uint64_t n = baseline != nullptr ? baseline->totals.removals : totals.removals;
       n < totals.removals;) {
    const std::size_t count = table.journal.read_removed(store, n, totals, buffer);
    write_parts(store, record, PartKind::kRemoved, buffer.first(count));
    n += count;
  }
  std::uint64_t cursor = 0;
  const std::uint8_t bit = baseline != nullptr ? baseline->bit : 0;
  while (const std::size_t count = store.list_keys(KeyKind::kRows, bit, cursor, buffer)) {
    write_parts(store, record, PartKind::kRows, buffer.first(count));
  }
  cursor = 0;
  while (const std::size_t count = store.list_keys(KeyKind::kWaiting, 0, cursor, buffer)) {
    write_parts(store, record, PartKind::kWaiting, buffer.first(count));
  }
  written_.emplace_back(&table, Baseline{id_, entry.module, record.optimizer.has_value(), totals});
  return record;
}

const Baseline* TableWriter::continue_chain(const TableState& table, const StoreTotals& totals,
                                            TableRecord& record) const {
  if (old_ == nullptr || old_files_ > kMaxFilesToExtend) return nullptr;
  const TableRecord* saved = old_->find(record.module, record.options.name);
  const Baseline* baseline = table.journal.find(old_->id, record.module, totals);
  if (saved == nullptr || baseline == nullptr || needs_compaction(*saved)) return nullptr;
  if (record.optimizer ? !baseline->has_state : saved->optimizer.has_value()) return nullptr;
  std::vector<Part> parts;
  for (Part part : saved->parts) {
    if (part.kind == PartKind::kWaiting) continue;
    if (!checker_.check(part.file) || (part.state && !checker_.check(*part.state))) return nullptr;
    if (evicts(record.options)) {
      part.older_by =
          std::min(part.older_by + (totals.clock - baseline->totals.clock), kLargestCount);
    }
    parts.push_back(std::move(part));
  }
  record.parts = std::move(parts);
  return baseline;
}

void TableWriter::write_parts(const Store& store, TableRecord& record, PartKind kind,
                              std::span<Key> keys) {
  sort_keys(keys);
  if (kind == PartKind::kRemoved)
    keys = keys.first(std::unique(keys.begin(), keys.end()) - keys.begin());
  const bool has_state = kind == PartKind::kRows && record.optimizer && record.optimizer->width > 0;
  const std::size_t key_bytes = 8 + (kind == PartKind::kRows ? record.options.dim * 4 : 0) +
                                (has_state ? record.optimizer->width * 4 : 0);
  const std::size_t parts = divide_up(keys.size() * key_bytes, kPartBytes);

  struct Task {
    FileRecord* record;
    std::string name;
    std::vector<TensorInfo> tensors;
    std::span<const Key> keys;
  };
  std::vector<Task> tasks;
  record.parts.reserve(record.parts.size() + parts);
  for (std::size_t p = 0; p < parts; ++p) {
    const std::size_t first = keys.size() * p / parts;
    const std::span<const Key> part_keys =
        keys.subspan(first, keys.size() * (p + 1) / parts - first);
    Part& part = record.parts.emplace_back(Part{kind, part_keys.size()});
    const std::string number = std::to_string(std::exchange(next_number_, next_number_ + writers_));
    if (has_state) {
      tasks.push_back({&part.state.emplace(), tensor_file_name(id_, number + "-state"),
                       record.state_tensors_of(part), part_keys});
    }
    tasks.push_back(
        {&part.file, tensor_file_name(id_, number), record.tensors_of(part), part_keys});
  }
  const KeyKind key_kind = kind == PartKind::kWaiting ? KeyKind::kWaiting : KeyKind::kRows;
  parallel_for(tasks.size(),
               std::min(threads_for(keys.size() * key_bytes, kChunkBytes), kMaxThreads),
               [&](std::size_t t, int /*worker*/) {
                 const Task& task = tasks[t];
                 TensorWriter file(directory_, task.name, task.tensors);
                 for (const TensorInfo& tensor : task.tensors)
                   write_tensor(file, tensor, store, key_kind, task.keys);
                 *task.record = file.finish();
               });
}

void TableWriter::note_baselines() const {
  for (const auto& [table, baseline] : written_) {
    table->journal.add(*table->store, baseline, old_ != nullptr ? old_->id : "");
  }
}

}  // namespace keyrow::checkpoint
