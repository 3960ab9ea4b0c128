#include "checkpoint/saver.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "checkpoint/json.h"
#include "checkpoint/names.h"
#include "checkpoint/table_writer.h"

namespace keyrow {
namespace checkpoint {
namespace {

LockOrder order_of(std::span<const CheckpointTable> tables) {
  ShortList<TableState*> states;
  states.reserve(tables.size());
  for (const CheckpointTable& entry : tables) states.push_back(&state_of(entry.table));
  return LockOrder(std::move(states));
}

void update_journals(std::span<const CheckpointTable> tables, bool may_restart_log) {
  const TableLocks locks(order_of(tables), Access::kWrite);
  for (TableState* table : locks.tables()) {
    if (!table->half_loaded) table->journal.update_tracking(*table->store, may_restart_log);
  }
}

}  // namespace

void check_distinct(const char* operation, std::span<const CheckpointTable> tables) {
  std::set<std::pair<std::string_view, std::string_view>> names;
  std::set<const TableState*> states;
  for (const auto& [table, module, optimizer, rows_hold_counts] : tables) {
    if (names.emplace(module, table.options().name).second &&
        states.insert(&state_of(table)).second)
      continue;
    fail(operation, "table '", label_of(module, table.options().name), "' is given more than once");
  }
}

Saver::Saver(std::shared_ptr<Directory> directory, const std::string& id, int rank, int ranks)
    : directory_(std::move(directory)), rank_(rank), ranks_(ranks) {
  if (!is_checkpoint_file(draft_manifest_name(id)))
    fail("save", "there is no save '", id, "' to join");
  manifest_.id = id;
  try {
    if (const std::optional<std::string> text = read_manifest_text(*directory_))
      old_ = parse_manifest(*text);
  } catch (const Malformed&) {  // With a damaged manifest, the save is a full one.
  }
}

Saver::Saver(std::shared_ptr<Directory> directory, int ranks)
    : directory_(std::move(directory)), ranks_(ranks) {
  manifest_.id = new_save_id();
  const std::optional<std::string> text = read_manifest_text(*directory_);
  if (text && !looks_like_manifest(*text)) {
    fail("save", directory_->path_of(kManifestName),
         " is not a Keyrow manifest, and would be replaced; move it away, or save elsewhere");
  }
  try {
    if (text) old_ = parse_manifest(*text);
  } catch (const Malformed&) {
    return;  // The old checkpoint's files are unknown, so none is removed before the commit.
  }
  // What an earlier save left behind may be filling the disk.
  directory_->sync();
  remove_all_but(old_ ? &*old_ : nullptr);
}

Saver::~Saver() {
  if (committing_) return;
  file_.reset();
  try {
    for (const std::string& name : directory_->list()) {
      if (name.starts_with(manifest_.id) && is_checkpoint_file(name)) directory_->remove(name);
    }
  } catch (const std::exception&) {  // The next save tries again.
  }
}

void Saver::remove_all_but(const Manifest* kept) noexcept {
  try {
    std::set<std::string_view> names;
    if (kept != nullptr) {
      for (const FileRecord* file : kept->all_files()) names.insert(file->name);
    }
    for (const std::string& name : directory_->list()) {
      if (is_checkpoint_file(name) && !names.contains(name)) directory_->remove(name);
    }
  } catch (const std::exception&) {  // The next save tries again.
  }
}

void Saver::begin_increment(std::span<const CheckpointTable> tables,
                            const std::set<std::string>& roles) {
  if (!old_) return;
  const Manifest& old = *old_;
  const auto refuse = [&](const std::string& what, const char* remedy) {
    fail("save", directory_->path_of(kManifestName), " holds ", what,
         ", which this increment would delete; ", remedy, "make a full save to drop it");
  };
  const auto would_lose = [&](const char* role) {
    return old.files.contains(role) && !roles.contains(role);
  };
  if (would_lose("model")) refuse("a model's dense state", "");
  if (would_lose("optimizer")) refuse("an optimizer's state", "pass the optimizer, or ");
  std::map<std::pair<std::string_view, std::string_view>, const Optimizer*> given;
  for (const auto& [table, module, optimizer, rows_hold_counts] : tables)
    given[{module, table.options().name}] = optimizer;
  for (const TableRecord& saved : old.tables) {
    const std::string table = "table '" + label_of(saved.module, saved.options.name) + "'";
    const auto entry = given.find({saved.module, saved.options.name});
    if (entry == given.end()) refuse(table, "pass the whole model, or ");
    if (saved.optimizer && entry->second == nullptr)
      refuse("the optimizer's state of " + table, "pass its optimizer, or ");
  }
  for (const char* role : {"extra", "outputs"}) {
    if (!would_lose(role)) continue;
    if (FileRecord file = old.files.at(role); checker_.check(file)) manifest_.files[role] = file;
  }
}

void Saver::begin_file(const std::string& role, const std::vector<TensorInfo>& tensors) {
  role_ = role;
  file_.emplace(*directory_, tensor_file_name(manifest_.id, role), tensors);
}

void Saver::append(std::string_view bytes) {
  std::string chunk;
  for (std::size_t at = 0; at < bytes.size(); at += kChunkBytes) {
    file_.value().append(chunk = bytes.substr(at, kChunkBytes));
  }
}

void Saver::end_file() {
  manifest_.files[role_] = file_.value().finish();
  file_.reset();
}

bool Saver::writes(const CheckpointTable& entry) const {
  const Placement& placement = state_of(entry.table).placement;
  return placement.ranks > 1 ? placement.holds_any() : rank_ == 0;
}

std::vector<bool> Saver::can_extend(std::span<const CheckpointTable> tables) {
  const TableLocks locks(order_of(tables), Access::kRead);
  const std::lock_guard journals(Journal::mutex());
  const TableWriter writer(*directory_, manifest_.id, old_ ? &*old_ : nullptr, checker_, rank_,
                           ranks_);
  std::vector<bool> answers;
  for (const CheckpointTable& table : tables)
    answers.push_back(!writes(table) || writer.can_extend(table));
  return answers;
}

void Saver::write_tables(std::span<const CheckpointTable> tables,
                         const std::vector<bool>& incremental) {
  check_distinct("save", tables);
  for (const CheckpointTable& table : tables)
    order_.emplace(std::pair(table.module, table.table.options().name), order_.size());
  update_journals(tables, /*may_restart_log=*/false);
  {
    const TableLocks locks(order_of(tables), Access::kRead);
    const std::lock_guard journals(Journal::mutex());
    TableWriter writer(*directory_, manifest_.id, old_ ? &*old_ : nullptr, checker_, rank_, ranks_);
    for (std::size_t t = 0; t < tables.size(); ++t) {
      if (writes(tables[t])) manifest_.tables.push_back(writer.write(tables[t], incremental.at(t)));
    }
    // Should the commit fail, no checkpoint has this id, and the next save is a full one.
    writer.note_baselines();
  }
  update_journals(tables, /*may_restart_log=*/true);
}

std::string Saver::hand_over() {
  directory_->sync();
  committing_ = true;
  return write_manifest(manifest_);
}

void Saver::merge(std::string_view handed_over) {
  const Manifest other = parse_manifest(handed_over);
  for (const FileRecord* file : other.all_files()) {
    if (is_present(*directory_, *file)) continue;
    fail("save", directory_->path_of(file->name),
         " was written by another rank, and is not here; all ranks must save to one shared "
         "directory");
  }
  manifest_.merge(other);
}

void Saver::stamp_new_parts() {
  const auto stamp = [&](FileRecord& record) {
    const std::unique_ptr<InputFile> file = directory_->read(record.name);
    if (!file) fail("save", directory_->path_of(record.name), " was removed during the save");
    record.stamp = file->stamp();
  };
  for (TableRecord& table : manifest_.tables) {
    for (Part& part : table.parts) {
      if (save_id_of(part.file.name) != manifest_.id) continue;
      stamp(part.file);
      if (part.state) stamp(*part.state);
    }
  }
}

void Saver::commit() {
  stamp_new_parts();
  std::ranges::sort(manifest_.tables, {}, [&](const TableRecord& table) {
    return order_.at({table.module, table.options.name});
  });
  const std::string text = write_manifest(manifest_);
  try {
    parse_manifest(text);
  } catch (const Malformed& error) {
    fail("save", "what would be written ", error.what());
  }
  const std::string draft = draft_manifest_name(manifest_.id);
  const std::unique_ptr<OutputFile> file = directory_->create(draft);
  file->append(text);
  file->sync();
  directory_->sync();
  committing_ = true;
  directory_->rename(draft, kManifestName);
  directory_->sync();
  remove_all_but(&manifest_);
}

}  // namespace checkpoint

using checkpoint::Directory;

std::unique_ptr<CheckpointWriter> CheckpointWriter::start(const std::filesystem::path& path,
                                                          int ranks) {
  return std::make_unique<checkpoint::Saver>(Directory::open(path, Directory::Use::kSave), ranks);
}

std::unique_ptr<CheckpointWriter> CheckpointWriter::join(const std::filesystem::path& path,
                                                         const std::string& id, int rank,
                                                         int ranks) {
  return std::make_unique<checkpoint::Saver>(Directory::open(path, Directory::Use::kUnlocked), id,
                                             rank, ranks);
}

}  // namespace keyrow
