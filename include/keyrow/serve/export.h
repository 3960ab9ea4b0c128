// One version of an export: tables, dense tensors and metadata, mapped from a directory.
// docs/export-format.md describes the files.
//
// A version never changes, whatever is exported to its directory later, and any number of threads
// may read it. A block is checksummed at its first use. A call that meets a bad block, or a file
// that has been truncated since it was opened, throws DamagedExport; what it has written to its
// output must then not be used.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "keyrow/arrays.h"
#include "keyrow/batch.h"
#include "keyrow/tensor.h"

namespace keyrow::serve {

// Its message names the file.
class DamagedExport : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

// How an export stores rows. The integer formats have a scale and a bias for each row, as FBGEMM's.
enum class RowFormat : std::uint8_t { kFloat32, kFloat16, kInt8, kInt4 };

// "float32", "float16", "int8" and "int4". Any other name throws std::invalid_argument.
std::string_view name_of(RowFormat format);
RowFormat row_format_named(std::string_view name);

struct TableSpec {
  std::string name;     // UTF-8, not empty.
  std::size_t dim = 0;  // 1 to 65,536.
  RowFormat format = RowFormat::kFloat32;
  std::optional<Key> padding_idx = std::nullopt;  // It has no row, and is left out of means.
  Pooling pooling = Pooling::kSum;                // How the model pooled this table's bags.
  std::size_t exact_columns = 0;                  // So many first columns stay float32.

  friend bool operator==(const TableSpec&, const TableSpec&) = default;
};

class Segment;

// Rows are read as float32. A key without a row reads as zeros.
class ExportedTable {
 public:
  // The oldest segment comes first. Tables come from Export, which makes these arguments.
  ExportedTable(TableSpec spec, std::size_t rows,
                std::vector<std::shared_ptr<const Segment>> segments);

  const TableSpec& spec() const { return spec_; }
  const std::string& name() const { return spec_.name; }
  std::size_t dim() const { return spec_.dim; }
  std::size_t size() const { return rows_; }

  // All keys, ascending. It reads the whole table.
  std::vector<Key> keys() const;

  void contains(IntView keys, std::span<bool> found) const;

  // Reads one row per key, on the calling thread. `found` is empty, or has a place for each key.
  // Returns the number of keys without a row, not counting padding_idx.
  std::size_t lookup(IntView keys, MatrixView<float> rows, std::span<bool> found = {}) const;

  std::span<const std::shared_ptr<const Segment>> segments() const { return segments_; }

 private:
  TableSpec spec_;
  std::size_t rows_;
  std::vector<std::shared_ptr<const Segment>> segments_;
};

struct RowRequest {
  const ExportedTable* table;
  Key key;
  float* row;          // Gets table->dim() values.
  bool found = false;  // Set by read_rows().
};

// For one record: a key or a few in each of many tables. Their cache misses overlap, and nothing is
// allocated.
void read_rows(std::span<RowRequest> requests);

// One input of a batch, looked up in one table. Features may share tables and inputs.
struct ExportedFeature {
  const ExportedTable* table;
  std::size_t input = 0;
  Pooling pooling = Pooling::kSum;
};

// Pools each bag of each feature, as keyrow::lookup does: `output` has one row per sample and the
// features' columns side by side, an empty bag gives zeros, and a mean divides by the number of
// keys other than padding_idx. A large batch uses num_threads(). `misses` is empty, or gets each
// feature's number of keys without a row.
void lookup(std::span<const ExportedFeature> features, const JaggedBatch& batch,
            MatrixView<float> output, std::span<std::size_t> misses = {});

class Export {
 public:
  // Checks the manifest and the files' sizes, and reads no row. It does not wait for an exporter.
  // Throws std::system_error if there is no export, and DamagedExport if it cannot be read.
  static std::shared_ptr<const Export> open(const std::filesystem::path& path);
  virtual ~Export() = default;

  virtual const std::string& id() const = 0;  // Differs for every version.
  virtual const std::string& metadata() const = 0;
  virtual std::uint64_t bytes() const = 0;  // Of its files.

  // In the order in which they were written. They live as long as this object.
  virtual std::span<const ExportedTable> tables() const = 0;
  virtual const ExportedTable* find(std::string_view name) const = 0;  // Null if there is none.
  const ExportedTable& table(std::string_view name) const;             // Throws if there is none.

  // A verified copy in the process's own memory, aligned to 64 bytes. Each call makes a new one.
  virtual Tensors tensors() const = 0;

  // Checksums every block that has not been used yet.
  virtual void verify() const = 0;
};

}  // namespace keyrow::serve
