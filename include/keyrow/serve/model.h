// Scores raw values with a model that `keyrow export` wrote.
//
//   serve::Model model("export");
//   const float probability = model.predict({{"user_id", "ann"}, {"price", 9.5}});
//   model.refresh();  // Takes a newer export, if there is one.
//
// Cells become keys and numbers as those of the training data did. Every call is thread-safe, also
// in a forked child. What the caller got wrong throws InputError, and a damaged export another
// std::invalid_argument.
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

namespace keyrow::serve {

using data::Cell;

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

// A column of a frame in Arrow's layout. With `lists`, cell i is the list of the values from
// lists[i] up to lists[i + 1].
struct TypedCells {
  data::Cells values;
  std::optional<IntView> lists = std::nullopt;
};
using ColumnCells = std::variant<std::span<const Cell>, TypedCells>;

// Its message names the field and, if there are several records, the record. It holds no path.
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

// One export. It never changes, so its columns, scores and number belong together.
class ModelVersion {
 public:
  struct Parts;
  explicit ModelVersion(std::unique_ptr<Parts> parts);
  ~ModelVersion();

  // The numbers and lists of numbers, then the ids and bags.
  const std::vector<Column>& columns() const;
  std::string_view output() const;  // "probability", or for a regression "prediction".
  std::uint64_t number() const;     // It grows with each export onto the directory.

  // A column's index. As in files, runs of spaces, hyphens and underscores are alike, and the case
  // of ASCII letters does not matter.
  std::optional<std::size_t> find(std::string_view name) const;

  // A field that is no column is ignored. A column without a field, or with two, is an error.
  float predict(std::span<const Field> record) const;

  // Both take the cells in the order of columns(): one row for each record, or one entry for each
  // column. Up to 256 records are scored on the calling thread, and more on num_threads().
  // `counts`, unless empty, has an entry for each of columns(), to which the call adds its ids.
  void predict(MatrixView<const Cell> records, std::span<float> scores,
               std::span<IdCounts> counts = {}) const;
  void predict(std::span<const ColumnCells> columns, std::span<float> scores,
               std::span<IdCounts> counts = {}) const;

 private:
  std::unique_ptr<Parts> parts_;
};

enum class Verification : std::uint8_t { kAtFirstUse, kAtOpening };  // Of the blocks' checksums.

// The export in a directory, and those that later replace it.
class Model {
 public:
  explicit Model(const std::filesystem::path& directory,
                 Verification verification = Verification::kAtFirstUse);
  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();

  // It does not wait for refresh(), and stays usable for as long as it is held.
  std::shared_ptr<const ModelVersion> current() const;

  float predict(std::span<const Field> record) const { return current()->predict(record); }
  float predict(std::initializer_list<Field> record) const {
    return predict(std::span(record.begin(), record.size()));
  }

  // Verifies a newer export, switches to it and returns true. If it throws, the old one stays.
  bool refresh();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace keyrow::serve
