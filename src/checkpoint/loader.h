// The implementation of CheckpointReader, on a Directory that tests can replace.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "backend/backend.h"
#include "checkpoint/tensor_file.h"
#include "keyrow/frontend/checkpoint_steps.h"

namespace keyrow::checkpoint {

class Loader final : public CheckpointReader {
 public:
  explicit Loader(std::shared_ptr<const Directory> directory);
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  const Manifest& manifest() const { return manifest_; }
  // The file with this role, verified; or null if there is none.
  const TensorReader* file(const std::string& role);

  const std::string& id() const override { return manifest_.id; }
  std::string manifest_json() const override { return write_manifest(manifest_); }
  std::string path_of(const std::string& role) const override;
  std::optional<std::vector<TensorInfo>> tensors(const std::string& role) override;
  void read(const std::string& role, std::size_t tensor, std::uint64_t offset,
            std::span<char> bytes) override;
  LoadResult match(std::span<const CheckpointTable> tables, bool strict) override;
  void verify_tables() override;
  std::vector<std::optional<std::uint64_t>> apply() override;
  void abandon() const override;
  void verify_all() override;

 private:
  struct Match {
    CheckpointTable entry;
    const TableRecord* record;
    bool with_state;
    bool estimates_usage;
  };
  struct Replacement {
    std::unique_ptr<Store> store;
    StateLayout layout;
    bool is_filled = false;
  };
  struct Check {
    const TableRecord* record;
    const Part* part;
    bool is_state;
    TableOptions options;   // Of the table that the part is loaded into.
    std::string_view copy;  // Of the file's rows or state, if they have been read already.
  };

  static void add_checks(std::vector<Check>& checks, const TableRecord& record, bool with_state,
                         const TableOptions& options, const Store* filled = nullptr);
  bool needs_usage_estimate(const TableRecord& record, const CheckpointTable& entry) const;
  void check_memory() const;
  static Replacement replacement_for(const Match& match);
  void fill(const Match& match, Store& store) const;
  void fill_early();
  void run(const std::vector<Check>& checks) const;
  std::vector<Table> matched_tables() const;
  std::string manifest_path() const;

  std::shared_ptr<const Directory> directory_;
  Manifest manifest_;
  std::map<std::string, TensorReader> files_;
  bool applied_ = false;
  std::vector<Match> matches_;
  std::vector<Replacement> replacements_;  // Of each match's store.
  std::vector<std::optional<std::uint64_t>> seeds_;
};

}  // namespace keyrow::checkpoint
