// What an export consists of; see docs/export-format.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/sealed_format.h"
#include "keyrow/serve/export.h"
#include "serve/segment.h"

namespace keyrow::serve {

constexpr checkpoint::SealedFormat kExportFormat = {"keyrow-export", 1};
constexpr const char* kExportManifestName = "keyrow-export.json";
// Of every other file of an export, whose name starts with the id of the version that wrote it.
constexpr const char* kExportExtension = ".keyrow";
bool is_export_file(std::string_view name);

constexpr std::size_t kTensorAlignment = 64;

struct TableEntry {
  TableSpec spec;
  std::uint64_t rows = 0;
  std::vector<SegmentRecord> segments = {};  // The oldest comes first.

  friend bool operator==(const TableEntry&, const TableEntry&) = default;
};

struct TensorEntry {
  std::string name;
  DType dtype;
  std::vector<std::uint64_t> shape;

  // Throws std::invalid_argument if the size overflows.
  std::uint64_t bytes() const;
  friend bool operator==(const TensorEntry&, const TensorEntry&) = default;
};

struct ExportManifest {
  std::string id;
  std::vector<TableEntry> tables;
  // They lie in one file, in this order, each padded to kTensorAlignment.
  std::vector<TensorEntry> tensors;
  std::optional<BlockFileRecord> tensor_file;
  std::string metadata;

  std::vector<const BlockFileRecord*> files() const;
  friend bool operator==(const ExportManifest&, const ExportManifest&) = default;
};

std::string write_export_manifest(const ExportManifest& manifest);

// Throws checkpoint::Malformed, whose text follows the file's name in a message.
ExportManifest parse_export_manifest(std::string_view text);

}  // namespace keyrow::serve
