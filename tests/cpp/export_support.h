// A model too simple to be wrong, for the tests of exports.
#pragma once

#include <filesystem>
#include <map>

#include "checkpoint/tensor_file.h"
#include "fake_disk.h"
#include "serve/export_reader.h"
#include "serve/export_writer.h"

namespace keyrow::test {

using RowMap = std::map<Key, Floats>;

struct PlainTable {
  serve::TableSpec spec;
  RowMap rows = {};

  serve::TableSource source() const {
    const auto keys = [this] {
      Keys all;
      for (const auto& row : rows) all.push_back(row.first);
      std::ranges::reverse(all);
      return all;
    };
    return {spec, keys, [this](auto wanted, auto /*positions*/, MatrixView<float> to) {
              for (std::size_t i = 0; i < wanted.size(); ++i)
                std::ranges::copy(rows.at(wanted[i]), to.data + i * to.stride);
            }};
  }

  // Sets or removes so many keys below `range`.
  void change(Random& random, std::size_t count, std::size_t range) {
    const std::size_t removals = random() % 4;
    for (; count > 0; --count) {
      const Key key = static_cast<Key>(random() % range) - 3;
      if (random() % 6 < removals) {
        rows.erase(key);
      } else {
        rows[key] = random_floats(random, spec.dim);
      }
    }
  }
};

// What an export holds.
struct ExportContents {
  std::map<std::string, RowMap> tables;
  Floats weights;
  std::string metadata;

  friend bool operator==(const ExportContents&, const ExportContents&) = default;
};

struct PlainModel {
  std::vector<PlainTable> tables = {{{"a", 3}}, {{"b", 1}}};
  Floats weights = {1, 2, 3};
  std::string metadata = "{}";

  std::vector<serve::TableSource> sources() const {
    std::vector<serve::TableSource> all;
    all.reserve(tables.size());
    for (const PlainTable& table : tables) all.push_back(table.source());
    return all;
  }
  Tensors tensors() const { return {{"w", tensor_of(weights, {weights.size()})}}; }

  serve::ExportResult write(FakeDisk& disk) const {
    return serve::write_export_to(disk, sources(), tensors(), metadata);
  }
  serve::ExportResult write(const std::filesystem::path& path) const {
    return serve::write_export(path, sources(), tensors(), metadata);
  }

  ExportContents contents() const {
    ExportContents result = {{}, weights, metadata};
    for (const PlainTable& table : tables) result.tables[table.spec.name] = table.rows;
    return result;
  }
};

inline Floats exported_rows(const serve::ExportedTable& table, const Keys& keys) {
  Floats rows(keys.size() * table.dim(), -7);
  table.lookup(keys, {rows.data(), keys.size(), table.dim()});
  return rows;
}

inline ExportContents contents_of(const serve::Export& version) {
  ExportContents result = {{}, {}, version.metadata()};
  for (const auto& [name, tensor] : version.tensors())
    std::ranges::copy(tensor.values<float>(), std::back_inserter(result.weights));
  for (const serve::ExportedTable& table : version.tables()) {
    RowMap& rows = result.tables[table.name()];
    for (const Key key : table.keys()) rows[key] = exported_rows(table, {key});
  }
  return result;
}

// Null if the disk has no manifest.
inline std::unique_ptr<const serve::Export> export_on(const FakeDisk& disk) {
  const auto text = checkpoint::read_manifest_text(disk, serve::kExportManifestName);
  return text ? std::make_unique<serve::MappedExport>(disk, *text) : nullptr;
}

class ScratchDirectory {
 public:
  ScratchDirectory() = default;
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory() { std::filesystem::remove_all(path); }

  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("keyrow-test-" + checkpoint::new_save_id());
};

}  // namespace keyrow::test
