// One load: match the tables, verify the files, and only then apply them.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "checkpoint/tensor_file.h"
#include "keyrow/checkpoint.h"

namespace keyrow::checkpoint {

class Loader {
 public:
  // Reads the manifest.
  explicit Loader(std::shared_ptr<const Directory> directory);
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  const Manifest& manifest() const { return manifest_; }
  // Of the file with this role; or else of the manifest.
  std::string path_of(const std::string& role = "") const;

  // One of the files that are not the tables', verified; or null if there is none.
  const TensorReader* file(const std::string& role);

  // Throws if a saved table does not fit its namesake. Leaves `extra` empty.
  LoadResult match(std::span<const CheckpointTable> tables, bool strict);

  // These act on the matched tables.
  void verify_tables() const;
  std::vector<std::optional<std::uint64_t>> apply();  // Returns the given tables' new seeds.
  void abandon() const;  // Once apply() has changed them, makes them refuse use.

  void verify_all();

 private:
  struct Match {
    CheckpointTable entry;
    const TableRecord* record;
    bool with_state;
    bool estimates_usage;
  };
  struct Check {
    const TableRecord* record;
    const Part* part;
    bool is_state;
    TableOptions options;  // Of the table that is to take the part.
  };

  static void add_checks(std::vector<Check>& checks, const TableRecord& record, bool with_state,
                         const TableOptions& options);
  bool needs_usage_estimate(const TableRecord& record, const TableState& table) const;
  void run(const std::vector<Check>& checks) const;
  std::vector<Table> matched_tables() const;

  std::shared_ptr<const Directory> directory_;
  Manifest manifest_;
  std::map<std::string, TensorReader> files_;
  bool applied_ = false;
  std::vector<Match> matches_;
  std::vector<std::optional<std::uint64_t>> seeds_;
};

// As the public load() does it.
LoadResult load_from(std::shared_ptr<const Directory> directory,
                     std::span<const CheckpointTable> tables, const LoadOptions& options);

}  // namespace keyrow::checkpoint
