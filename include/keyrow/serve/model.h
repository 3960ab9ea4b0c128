// Scores raw values with a model that `keyrow export` wrote.
//
//   serve::Model model("export");
//   const float probability = model.predict({{"user_id", "ann"}, {"price", 9.5}});
//   model.refresh();  // Takes a newer export, if there is one.
//
// Cells become keys and numbers as those of the training data did. Every call is thread-safe, also
// in a forked child. What the caller got wrong throws InputError, and a damaged export
// DamagedExport.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "keyrow/arrays.h"
#include "keyrow/data/cell.h"
#include "keyrow/data/column.h"
#include "keyrow/serve/export.h"
#include "keyrow/serve/follower.h"

namespace keyrow::serve {

using data::Cell;
using data::TypedCells;

enum class ColumnKind : std::uint8_t { kId, kBag, kNumber, kNumbers };

struct Column {
  std::string name;
  ColumnKind kind = ColumnKind::kId;
  std::size_t width = 1;  // For kNumbers, the length of its lists.
};

struct Field {
  std::string_view name;
  Cell cell;
};

// A column of a frame: any cells, or cells of one type in Arrow's layout.
using ColumnCells = std::variant<std::span<const Cell>, TypedCells>;

// Its message names the field and, for a call that takes many, the record. It holds no path.
class InputError : public std::invalid_argument {
 public:
  InputError(std::string_view field, std::optional<std::size_t> record, std::string_view problem);

  const char* field() const noexcept { return field_.what(); }
  std::optional<std::size_t> record() const noexcept { return record_; }  // Counted from 0.

 private:
  std::runtime_error field_;  // Unlike a string, it is copied without throwing.
  std::optional<std::size_t> record_;
};

struct IdCounts {
  std::uint64_t ids = 0;
  std::uint64_t unknown = 0;  // Those of them that the model has no row for.
};

// One export. It never changes, so its columns, scores and id belong together.
class ModelVersion {
 public:
  // Throws std::invalid_argument unless `keyrow export` wrote it.
  explicit ModelVersion(const std::shared_ptr<const Export>& source);
  ModelVersion(const ModelVersion&) = delete;
  ModelVersion& operator=(const ModelVersion&) = delete;
  ~ModelVersion();

  // The numbers and lists of numbers, then the ids and bags.
  const std::vector<Column>& columns() const;
  std::string_view output() const;  // "probability", or for a regression "prediction".
  const std::string& id() const;    // The export's, which differs for every version.

  // A column's index. As in files, runs of spaces, hyphens and underscores are alike, and the case
  // of ASCII letters does not matter.
  std::optional<std::size_t> find(std::string_view name) const;

  // A field that is no column is ignored. A column without a field, or with two, is an error.
  float predict(std::span<const Field> record) const;

  // These take the cells in the order of columns(): one record's, a row for each record, or an
  // entry for each column. Up to 256 records are scored on the calling thread, and more on
  // num_threads(). `counts`, unless empty, has an entry for each of columns(), to which the call
  // adds its ids.
  float predict(std::span<const Cell> record) const;
  void predict(MatrixView<const Cell> records, std::span<float> scores,
               std::span<IdCounts> counts = {}) const;
  void predict(std::span<const ColumnCells> columns, std::span<float> scores,
               std::span<IdCounts> counts = {}) const;

 private:
  struct Parts;
  std::unique_ptr<const Parts> parts_;
};

// The export in a directory, and those that later replace it: see current() and refresh().
class Model : public Follower<ModelVersion> {
 public:
  // With `verify`, it checksums the whole export now, and not each block at its first use.
  explicit Model(const std::filesystem::path& directory, bool verify = false);

  float predict(std::span<const Field> record) const { return current()->predict(record); }
  float predict(std::initializer_list<Field> record) const {
    return predict(std::span(record.begin(), record.size()));
  }
};

}  // namespace keyrow::serve
