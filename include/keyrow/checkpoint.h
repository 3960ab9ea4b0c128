// Saving and loading tables and dense tensors. docs/checkpoint-format.md describes the files.
//
// Tables stream, in a small, fixed amount of memory. A checkpoint loads on any device.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "keyrow/optimizer.h"
#include "keyrow/table.h"
#include "keyrow/tensor.h"

namespace keyrow {

// A checkpoint knows a table by `module` and its name. In Python, `module` is its module's path.
struct CheckpointTable {
  Table table;
  std::string module = {};
  const Optimizer* optimizer = nullptr;  // The table's own, to save or load its state as well.
  // Whether the first element of a row is how often its key was used. A load into a table with
  // max_rows then needs no estimate of that.
  bool rows_hold_counts = false;
};

struct SaveOptions {
  std::optional<std::string> extra = std::nullopt;  // A JSON text to keep beside the tables.
  // Write only what has changed since these tables were last saved to, or loaded from, the
  // checkpoint that is now at this path. A table for which that is not known is written in full,
  // as is one whose earlier files are damaged or due for compaction. The checkpoint's `extra` stays
  // unless another is given. Leaving out a table, an optimizer or `tensors` that it holds is
  // std::invalid_argument.
  bool incremental = false;

  // Written in full by every save, as the dense state that Python's kr.load gives to the model.
  std::optional<Tensors> tensors = std::nullopt;
};

// Replaces the checkpoint in this directory, or makes one. Whenever it fails or the machine does,
// the old or the new one is there whole. The tables are one consistent cut, without pending
// gradients: lookups that do not insert go on meanwhile, and other calls wait.
void save(const std::filesystem::path& path, std::span<const CheckpointTable> tables,
          const SaveOptions& options = {});

struct LoadOptions {
  bool strict = true;         // Whether anything missing or unexpected is an error.
  bool with_tensors = false;  // Whether to read the dense tensors too.
};

struct LoadResult {
  std::optional<std::string> extra;
  std::vector<std::string> missing;  // Tables, or their optimizer state, that were not saved.
  // Saved tables that were not asked for; and, with_tensors, dense state that is not a tensor.
  std::vector<std::string> unexpected;
  // By table, the rows beyond its max_rows, which its next step evicts.
  std::map<std::string, std::uint64_t> excess_rows;
  // With with_tensors, all that were saved. A complex one has a last dimension of two reals.
  Tensors tensors = {};
};

// Leaves each table with exactly the saved keys and seed, and no pending gradient. Its other
// options stay. Optimizer state that is not loaded starts afresh. If a table has max_rows and was
// saved without use counts, they are estimated from the saved rows and optimizer state.
//
// All files that it needs are checked before any table changes. Should it fail after that, the
// tables throw std::logic_error until a load succeeds.
LoadResult load(const std::filesystem::path& path, std::span<const CheckpointTable> tables,
                const LoadOptions& options = {});

struct SavedTable {
  std::string module;
  TableOptions options;
  std::uint64_t rows = 0;
  std::uint64_t bytes = 0;  // Of its files.
};

// Reads only the manifest.
std::vector<SavedTable> saved_tables(const std::filesystem::path& path);

}  // namespace keyrow
