// Writes locked tables, or what has changed in them, as parts.
#pragma once

#include <vector>

#include "base/region.h"
#include "checkpoint/file_checker.h"
#include "checkpoint/tensor_file.h"
#include "keyrow/checkpoint.h"
#include "table/state.h"

namespace keyrow::checkpoint {

class TableWriter {
 public:
  // Keys are sorted this many at a time.
  static constexpr std::size_t kWindow = std::size_t{1} << 22;

  // `old` is the checkpoint that is being replaced, or null. Files are numbered so that no two
  // of `writers` take the same name.
  TableWriter(Directory& directory, std::string id, const Manifest* old, FileChecker& checker,
              int writer, int writers);

  bool can_extend(const CheckpointTable& entry) const;

  TableRecord write(const CheckpointTable& entry, bool incremental);

  // Tells the tables that were written that this checkpoint holds them.
  void note_baselines() const;

 private:
  // If an increment is possible and worthwhile, copies the old parts to `record` and returns the
  // baseline. Otherwise returns null.
  const Baseline* continue_chain(const TableState& table, const StoreTotals& totals,
                                 TableRecord& record) const;
  void write_parts(const Store& store, TableRecord& record, PartKind kind, std::span<Key> keys);

  Directory& directory_;
  std::string id_;
  const Manifest* old_;
  FileChecker& checker_;
  std::size_t old_files_;
  std::size_t next_number_;
  std::size_t writers_;
  Region window_ = Region(0, 2 * Region::kHugePage);
  std::vector<std::pair<TableState*, Baseline>> written_;
};

}  // namespace keyrow::checkpoint
