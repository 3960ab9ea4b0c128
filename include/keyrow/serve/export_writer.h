// Writing an export, which export.h reads.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keyrow/serve/export.h"
#include "keyrow/table.h"
#include "keyrow/tensor.h"

namespace keyrow::serve {

// Where a table's rows come from. Only one table's keys, and a few megabytes of its rows, are in
// memory at a time.
struct TableSource {
  TableSpec spec;
  // Distinct keys, in any order. Called once.
  std::function<std::vector<Key>()> keys;
  // Writes the rows of some of those keys, which it is given with their positions in that list.
  // They come in any order, and a key may come again.
  std::function<void(std::span<const Key>, std::span<const std::uint32_t>, MatrixView<float>)> read;
};

// The rows of a table on any device, with its name, dim and padding_idx.
TableSource source_of(const Table& table, RowFormat format = RowFormat::kFloat32);
// One row for each key. The arrays must outlive the source.
TableSource source_of(TableSpec spec, std::span<const Key> keys, MatrixView<const float> rows);

struct ExportResult {
  std::string id;                   // As Export::id().
  std::uint64_t bytes = 0;          // Of the whole export.
  std::uint64_t bytes_written = 0;  // 0 if the directory held the same already.
};

// Makes `path` an export of exactly these tables, tensors and metadata, a JSON text. Onto an
// earlier export it writes only what differs. The change takes effect at one instant: after an
// error or a crash the directory holds the old version or the new one. It waits for any other
// exporter, and touches no file that an export did not make.
//
// Throws std::invalid_argument if a value is not finite, or is too large for its table's format.
ExportResult write_export(const std::filesystem::path& path, std::span<const TableSource> tables,
                          const Tensors& tensors = {}, std::string_view metadata = "{}");

}  // namespace keyrow::serve
