// One save: new files beside the old checkpoint, and then a new manifest in place of the old one.
#pragma once

#include <memory>
#include <optional>
#include <set>

#include "checkpoint/file_checker.h"
#include "checkpoint/tensor_file.h"
#include "keyrow/checkpoint.h"

namespace keyrow::checkpoint {

// Unless commit() or hand_over() is reached, it takes the save's files away again.
//
// Of several ranks, the first starts the save and the others join it. Each writes the keys that it
// holds, and the first also all that is not sharded. It merges what the others hand over, and
// commits.
class Saver {
 public:
  explicit Saver(std::shared_ptr<Directory> directory, int ranks = 1);
  Saver(std::shared_ptr<Directory> directory, const std::string& id, int rank, int ranks);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  ~Saver();

  // For an increment, on the first rank and before any writing. Throws if the old checkpoint has
  // tables, weights or optimizer state that this save would lose, and keeps its `extra` unless that
  // is among `roles`, which are those of the files to come.
  void begin_increment(std::span<const CheckpointTable> tables, const std::set<std::string>& roles);

  // A file other than the tables'. `role` has lower-case letters. The data is copied before it is
  // hashed, so another thread that writes to it cannot spoil the checksum.
  void begin_file(const std::string& role, const std::vector<TensorInfo>& tensors);
  void append(std::string_view bytes);
  void end_file();

  const std::string& id() const { return manifest_.id; }

  // For each table, whether this rank could write an increment. All that share a table must agree.
  std::vector<bool> can_extend(std::span<const CheckpointTable> tables);
  void write_tables(std::span<const CheckpointTable> tables, const std::vector<bool>& incremental);
  std::string hand_over();
  void merge(std::string_view handed_over);
  void commit();

 private:
  bool writes(const CheckpointTable& entry) const;
  void stamp_new_parts();
  void remove_all_but(const Manifest* kept) noexcept;

  std::shared_ptr<Directory> directory_;
  int rank_ = 0;
  int ranks_;
  std::optional<Manifest> old_;
  FileChecker checker_ = FileChecker(*directory_);
  Manifest manifest_;
  std::map<std::pair<std::string, std::string>, std::size_t> order_;  // By module and name.
  std::string role_;
  std::optional<TensorWriter> file_;
  bool committing_ = false;
};

// As the public save() does it.
void save_to(std::shared_ptr<Directory> directory, std::span<const CheckpointTable> tables,
             const SaveOptions& options);

// Throws if a table, or a table's module and name, comes twice.
void check_distinct(const char* operation, std::span<const CheckpointTable> tables);

}  // namespace keyrow::checkpoint
