#include "serve/export_manifest.h"

#include <charconv>
#include <set>

#include "base/parallel.h"
#include "checkpoint/header.h"
#include "checkpoint/names.h"

namespace keyrow::serve {
namespace {

using checkpoint::Json;
using checkpoint::Malformed;

constexpr std::uint64_t kMaxTensorBytes = std::uint64_t{1} << 48;

Json::Object file_members(const BlockFileRecord& file) {
  return {{"file", file.name}, {"seed", checkpoint::hex(file.seed)}};
}

BlockFileRecord block_file_from(const Json& json, std::uint64_t payload) {
  BlockFileRecord file = {json["file"].text(), 0, payload};
  if (!is_export_file(file.name)) throw Malformed("a file's name is not that of an export's file");
  const std::string& digits = json["seed"].text();
  std::from_chars(digits.data(), digits.data() + digits.size(), file.seed, 16);
  if (checkpoint::hex(file.seed) != digits || file.seed >> 63 == 0)
    throw Malformed("a seed is not 16 hexadecimal digits with the top bit set");
  return file;
}

Json table_entry_json(const TableEntry& table) {
  Json::Array segments;
  for (const SegmentRecord& segment : table.segments) {
    Json::Object members = file_members(segment.file);
    members.emplace_back("keys", segment.keys);
    segments.emplace_back(std::move(members));
  }
  const TableSpec& spec = table.spec;
  return Json::Object{{"name", spec.name},
                      {"dim", spec.dim},
                      {"dtype", std::string(name_of(spec.format))},
                      {"exact_columns", spec.exact_columns},
                      {"padding_idx", spec.padding_idx},
                      {"pooling", spec.pooling == Pooling::kMean ? "mean" : "sum"},
                      {"rows", table.rows},
                      {"segments", std::move(segments)}};
}

TableSpec table_spec_from(const Json& json) {
  const std::string& pooling = json["pooling"].text();
  if (pooling != "sum" && pooling != "mean") throw Malformed("a pooling is not sum or mean");
  TableSpec spec = {.name = json["name"].text(),
                    .dim = json["dim"].number<std::uint64_t>(),
                    .format = row_format_named(json["dtype"].text()),
                    .pooling = pooling == "mean" ? Pooling::kMean : Pooling::kSum,
                    .exact_columns = json["exact_columns"].number<std::uint64_t>()};
  if (!json["padding_idx"].is_null()) spec.padding_idx = json["padding_idx"].number<Key>();
  check_spec(spec);
  return spec;
}

TableEntry table_entry_from(const Json& json) {
  TableEntry table = {table_spec_from(json), json["rows"].number<std::uint64_t>()};
  std::uint64_t all_keys = 0;
  for (const Json& segment : json["segments"].items()) {
    const auto keys = segment["keys"].number<std::uint64_t>();
    if (keys == 0 || keys > PerfectHash::kMaxKeys || table.segments.size() == kMaxSegments)
      throw Malformed("a segment has no keys or too many, or a table has too many segments");
    table.segments.push_back({block_file_from(segment, segment_payload(table.spec, keys)), keys});
    all_keys += keys;
  }
  if (table.rows > all_keys) throw Malformed("a table has more rows than its segments have keys");
  return table;
}

ExportManifest export_manifest_from(const Json& json) {
  ExportManifest manifest;
  manifest.id = json["id"].text();
  manifest.metadata = json["metadata"].text();
  for (const Json& table : json["tables"].items())
    manifest.tables.push_back(table_entry_from(table));
  std::uint64_t payload = 0;
  for (const Json& tensor : json["tensors"].items()) {
    TensorEntry entry = {
        tensor["name"].text(), checkpoint::dtype_named(tensor["dtype"].text()), {}};
    for (const Json& size : tensor["shape"].items())
      entry.shape.push_back(size.number<std::uint64_t>());
    payload += round_up(std::min(entry.bytes(), kMaxTensorBytes), kTensorAlignment);
    if (payload >= kMaxTensorBytes) throw Malformed("its tensors are too large");
    manifest.tensors.push_back(std::move(entry));
  }
  if (!manifest.tensors.empty())
    manifest.tensor_file = block_file_from(json["tensor_file"], payload);

  std::set<std::string_view> names;
  for (const TableEntry& table : manifest.tables) {
    if (!names.insert(table.spec.name).second)
      throw Malformed("two tables are named '" + table.spec.name + "'");
  }
  names.clear();
  for (const BlockFileRecord* file : manifest.files()) {
    if (!names.insert(file->name).second) throw Malformed("it lists a file twice");
  }
  return manifest;
}

}  // namespace

bool is_export_file(std::string_view name) {
  return checkpoint::is_saved_file(name, kExportExtension);
}

std::uint64_t TensorEntry::bytes() const {
  return TensorInfo{name, std::string(checkpoint::dtype_name(dtype)), shape}.bytes();
}

std::vector<const BlockFileRecord*> ExportManifest::files() const {
  std::vector<const BlockFileRecord*> all;
  for (const TableEntry& table : tables) {
    for (const SegmentRecord& segment : table.segments) all.push_back(&segment.file);
  }
  if (tensor_file) all.push_back(&*tensor_file);
  return all;
}

std::string write_export_manifest(const ExportManifest& manifest) {
  Json::Array tables;
  for (const TableEntry& table : manifest.tables) tables.push_back(table_entry_json(table));
  Json::Array tensors;
  for (const TensorEntry& tensor : manifest.tensors) {
    tensors.emplace_back(
        Json::Object{{"name", tensor.name},
                     {"dtype", std::string(checkpoint::dtype_name(tensor.dtype))},
                     {"shape", Json::Array(tensor.shape.begin(), tensor.shape.end())}});
  }
  const Json tensor_file = manifest.tensor_file ? file_members(*manifest.tensor_file) : Json();
  return kExportFormat.write(Json::Object{{"id", manifest.id},
                                          {"tables", std::move(tables)},
                                          {"tensors", std::move(tensors)},
                                          {"tensor_file", tensor_file},
                                          {"metadata", manifest.metadata}},
                             2);
}

ExportManifest parse_export_manifest(std::string_view text) {
  kExportFormat.check(text);
  try {
    return export_manifest_from(Json::parse(text));
  } catch (const std::invalid_argument& error) {
    throw Malformed(std::string("is not a valid manifest: ") + error.what());
  }
}

}  // namespace keyrow::serve
