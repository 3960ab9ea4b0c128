// The steps of save() and load(), for a front end that streams dense state of its own between them,
// or saves from several ranks. docs/checkpoint-format.md describes the files.
//
// A file other than the tables' has a role, in lower-case letters: "model", "optimizer", "outputs"
// or "extra". A writer or reader holds the directory's lock while it lives, and serves one thread
// at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keyrow/checkpoint.h"

namespace keyrow {

struct TensorInfo {
  std::string name;
  std::string dtype;  // As safetensors spells it, such as "F32".
  std::vector<std::uint64_t> shape;
  std::uint64_t offset = 0;  // In the file. Writing ignores it.

  // Throws std::invalid_argument if the dtype is unknown or the size overflows.
  std::uint64_t bytes() const;
};

// Writes new files beside the old checkpoint, and then a new manifest in place of the old one. If
// it is destroyed before commit() or hand_over(), it removes the new files.
//
// Rank 0 starts the save and the other ranks join it. Each writes its shards of the tables, and
// rank 0 also all that is not sharded. It then merges what the others hand over, and commits.
class CheckpointWriter {
 public:
  // Makes the directory if need be, and waits for its lock.
  static std::unique_ptr<CheckpointWriter> start(const std::filesystem::path& path, int ranks = 1);
  // `id` is rank 0's id().
  static std::unique_ptr<CheckpointWriter> join(const std::filesystem::path& path,
                                                const std::string& id, int rank, int ranks);
  virtual ~CheckpointWriter() = default;

  virtual const std::string& id() const = 0;

  // For an incremental save, on rank 0 and before any writing. `roles` are those of the files to
  // come. Throws if the old checkpoint has tables, weights or optimizer state that this save would
  // lose. Its "extra" and "outputs" stay unless they are among `roles`.
  virtual void begin_increment(std::span<const CheckpointTable> tables,
                               const std::set<std::string>& roles) = 0;
  // For each table, whether this rank could write an increment.
  virtual std::vector<bool> can_extend(std::span<const CheckpointTable> tables) = 0;

  // append() takes the tensors' data in order, in pieces of any size. It copies each piece before
  // hashing it, so another thread that writes to the data cannot spoil the checksum.
  virtual void begin_file(const std::string& role, const std::vector<TensorInfo>& tensors) = 0;
  virtual void append(std::string_view bytes) = 0;
  virtual void end_file() = 0;

  // Every rank calls it once, with the same flags: true only where all ranks can_extend().
  virtual void write_tables(std::span<const CheckpointTable> tables,
                            const std::vector<bool>& incremental) = 0;

  // Ends the part of a rank above 0. Returns the list of its files, for rank 0 to merge().
  virtual std::string hand_over() = 0;
  virtual void merge(std::string_view handed_over) = 0;
  virtual void commit() = 0;
};

// A load is match(), verify_tables() and apply(). No table changes before the last.
class CheckpointReader {
 public:
  // Reads the manifest. Throws std::system_error if there is none.
  static std::unique_ptr<CheckpointReader> open(const std::filesystem::path& path);
  virtual ~CheckpointReader() = default;

  virtual const std::string& id() const = 0;  // Differs for every save.
  virtual std::string manifest_json() const = 0;
  // The path of the file with this role, or else of the manifest.
  virtual std::string path_of(const std::string& role) const = 0;

  // The tensors of a file, which is verified on first use; nothing if there is no such file.
  virtual std::optional<std::vector<TensorInfo>> tensors(const std::string& role) = 0;
  // Fills `bytes` from tensor number `tensor` of that list, starting `offset` bytes into it.
  virtual void read(const std::string& role, std::size_t tensor, std::uint64_t offset,
                    std::span<char> bytes) = 0;

  // Pairs these tables with the saved ones, and throws if a pair does not fit. Of the result, it
  // fills only `missing` and `unexpected`.
  virtual LoadResult match(std::span<const CheckpointTable> tables, bool strict) = 0;
  // Checks the matched tables' files. The ranks of a sharded table each check a part of them.
  virtual void verify_tables() = 0;
  // Fills the matched tables. Returns, for each table given to match(), its new seed if it has one.
  virtual std::vector<std::optional<std::uint64_t>> apply() = 0;
  // For a load that fails after apply(): the tables throw until another load succeeds.
  virtual void abandon() const = 0;

  // Checks every file of the checkpoint, without loading any.
  virtual void verify_all() = 0;
};

}  // namespace keyrow
