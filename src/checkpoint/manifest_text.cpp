// A manifest to JSON and back.
#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <set>

#include "checkpoint/json.h"
#include "checkpoint/manifest.h"
#include "checkpoint/names.h"
#include "checkpoint/sealed_format.h"
#include "table/coefficients.h"

namespace keyrow::checkpoint {
namespace {

constexpr SealedFormat kCheckpointFormat = {"keyrow-checkpoint", kFormatVersion};

// In the order of their enumerations.
constexpr std::array kDtypes = {"float32", "float16", "bfloat16"};
constexpr std::array kEvictions = {"lru", "lfu"};
constexpr std::array kKinds = {"rows", "removed", "waiting"};
constexpr std::array kInitializers = {"uniform", "normal", "truncated_normal", "constant"};

template <class Enum>
Enum choice(const Json& json, std::span<const char* const> names) {
  const auto found = std::ranges::find(names, json.text());
  if (found == names.end())
    throw Malformed("a value is not one of those like \"" + std::string(names[0]) + '"');
  return static_cast<Enum>(found - names.begin());
}

std::uint64_t count_from(const Json& json) {
  const auto count = json.number<std::uint64_t>();
  if (count > kLargestCount)
    throw Malformed("the count " + std::to_string(count) + " is too large");
  return count;
}

std::optional<std::int64_t> optional_from(const Json& json) {
  return json.is_null() ? std::nullopt : std::optional(json.number<std::int64_t>());
}

Json to_json(const FileRecord& file) {
  Json::Object members = {{"name", file.name}, {"bytes", file.bytes}, {"xxh64", hex(file.xxh64)}};
  if (file.stamp) members.emplace_back("stamp", *file.stamp);
  return members;
}

FileRecord file_from(const Json& json) {
  FileRecord file = {json["name"].text(), count_from(json["bytes"])};
  if (!is_checkpoint_file(file.name)) throw Malformed("a file's name is not one that Keyrow gives");
  const std::string& digits = json["xxh64"].text();
  std::from_chars(digits.data(), digits.data() + digits.size(), file.xxh64, 16);
  if (hex(file.xxh64) != digits) throw Malformed("a checksum is not 16 hexadecimal digits");
  if (const Json* stamp = json.find("stamp")) file.stamp = stamp->number<std::uint64_t>();
  return file;
}

Json to_json(const Initializer& init) {
  Json::Array list = {kInitializers.at(init.index())};
  std::visit(
      [&]<class Shape>(const Shape& shape) {
        if constexpr (std::is_same_v<Shape, Constant>) {
          list.emplace_back(shape.value);
        } else {
          const auto& [first, second] = shape;
          list.insert(list.end(), {first, second});
        }
      },
      init);
  return list;
}

Initializer initializer_from(const Json::Array& list) {
  const int kind = list.empty() ? 0 : choice<int>(list[0], kInitializers);
  if (list.size() != (kind == 3 ? 2 : 3))
    throw Malformed("an initializer has too few or too many values");
  const auto first = list[1].number<double>();
  const auto last = list.back().number<double>();
  const std::array<Initializer, 4> all = {Uniform{first, last}, Normal{first, last},
                                          TruncatedNormal{first, last}, Constant{first}};
  return all.at(kind);
}

Json to_json(const TableRecord& table) {
  Json::Array parts;
  for (const Part& part : table.parts) {
    parts.emplace_back(Json::Object{{"kind", kKinds.at(static_cast<int>(part.kind))},
                                    {"count", part.count},
                                    {"older_by", part.older_by},
                                    {"file", to_json(part.file)},
                                    {"state", part.state ? to_json(*part.state) : Json()}});
  }
  Json optimizer;
  if (const auto& saved = table.optimizer) {
    optimizer = Json::Object{{"rule", name_of(saved->rule)},
                             {"steps", saved->steps},
                             {"initial", double{saved->initial}}};
  }
  const TableOptions& options = table.options;
  return Json::Object{{"module", table.module},
                      {"name", options.name},
                      {"dim", options.dim},
                      {"dtype", kDtypes.at(static_cast<int>(options.dtype))},
                      {"init", to_json(options.init)},
                      {"seed", options.seed},
                      {"padding_idx", options.padding_idx},
                      {"min_count", options.min_count},
                      {"max_rows", options.max_rows},
                      {"eviction", kEvictions.at(static_cast<int>(options.eviction))},
                      {"ttl_steps", options.ttl_steps},
                      {"rows", table.counters.rows},
                      {"inserts", table.counters.inserts},
                      {"evictions", table.counters.evictions},
                      {"misses", table.counters.misses},
                      {"optimizer", std::move(optimizer)},
                      {"parts", std::move(parts)}};
}

OptimizerRecord optimizer_from(const Json& json, std::uint64_t dim) {
  const auto rule = choice<math::RuleKind>(json["rule"], kRuleNames);
  const auto initial = json["initial"].number<double>();
  if (initial < 0 || initial > std::numeric_limits<float>::max())
    throw Malformed("an accumulator's start is out of range");
  const auto widths = std::to_array<std::uint64_t>({0, dim, 1, 2 * dim, 3 * dim, 2 * dim});
  static_assert(std::tuple_size_v<decltype(widths)> == kRuleNames.size());
  return {rule, count_from(json["steps"]), widths.at(static_cast<int>(rule)),
          static_cast<float>(initial)};
}

// Bounds each count by the size of its file, so that a forged one cannot cause a huge allocation.
void check_parts(const TableRecord& table) {
  const auto check_size = [](const FileRecord& file, const std::vector<TensorInfo>& tensors) {
    std::uint64_t bytes = 0;
    for (const TensorInfo& tensor : tensors) bytes += tensor.bytes();
    if (bytes > file.bytes) throw Malformed("a part has more keys than its file can hold");
  };
  std::uint64_t rows = 0;
  bool waiting = false;
  for (const Part& part : table.parts) {
    const bool has_rows = part.kind == PartKind::kRows;
    if (part.state.has_value() != (has_rows && table.optimizer && table.optimizer->width > 0)) {
      throw Malformed("a part's optimizer state is missing, or has no place");
    }
    if (waiting && part.kind != PartKind::kWaiting)
      throw Malformed("waiting keys do not come last");
    waiting = part.kind == PartKind::kWaiting;
    check_size(part.file, table.tensors_of(part));
    if (part.state) check_size(*part.state, table.state_tensors_of(part));
    rows = std::min(rows + (has_rows ? part.count : 0), kLargestCount);
  }
  if (rows < table.counters.rows) throw Malformed("a table has more rows than its parts");
}

TableRecord table_from(const Json& json) {
  TableRecord table = {.module = json["module"].text(),
                       .options = {.name = json["name"].text(),
                                   .dim = json["dim"].number<std::int64_t>(),
                                   .dtype = choice<RowType>(json["dtype"], kDtypes),
                                   .init = initializer_from(json["init"].items()),
                                   .seed = json["seed"].number<std::uint64_t>(),
                                   .padding_idx = optional_from(json["padding_idx"]),
                                   .min_count = json["min_count"].number<std::int64_t>(),
                                   .max_rows = optional_from(json["max_rows"]),
                                   .eviction = choice<Eviction>(json["eviction"], kEvictions),
                                   .ttl_steps = optional_from(json["ttl_steps"])},
                       .counters = {.rows = count_from(json["rows"]),
                                    .inserts = json["inserts"].number<std::uint64_t>(),
                                    .evictions = json["evictions"].number<std::uint64_t>(),
                                    .misses = json["misses"].number<std::uint64_t>()},
                       .optimizer = std::nullopt,
                       .parts = {}};
  validate(table.options);
  if (const Json& saved = json["optimizer"]; !saved.is_null())
    table.optimizer = optimizer_from(saved, table.options.dim);
  for (const Json& part : json["parts"].items()) {
    table.parts.push_back({choice<PartKind>(part["kind"], kKinds), count_from(part["count"]),
                           count_from(part["older_by"]), file_from(part["file"])});
    if (!part["state"].is_null()) table.parts.back().state = file_from(part["state"]);
  }
  check_parts(table);
  return table;
}

Manifest manifest_from(const Json& json) {
  Manifest manifest = {json["id"].text(), {}, {}};
  for (const auto& [role, file] : json["files"].members()) manifest.files[role] = file_from(file);
  std::set<std::pair<std::string, std::string>> seen;
  for (const Json& item : json["tables"].items()) {
    const TableRecord& table = manifest.tables.emplace_back(table_from(item));
    if (!seen.emplace(table.module, table.options.name).second)
      throw Malformed("a table is listed twice");
  }
  std::set<std::string_view> names;
  for (const FileRecord* file : manifest.all_files()) {
    if (!names.insert(file->name).second) throw Malformed("a file is listed twice");
  }
  return manifest;
}

}  // namespace

std::string seal(std::string_view body) { return kCheckpointFormat.seal(body); }

std::string write_manifest(const Manifest& manifest) {
  Json::Object files;
  for (const auto& [role, file] : manifest.files) files.emplace_back(role, to_json(file));
  Json::Array tables;
  for (const TableRecord& table : manifest.tables) tables.push_back(to_json(table));
  const Json json =
      Json::Object{{"id", manifest.id}, {"files", std::move(files)}, {"tables", std::move(tables)}};
  return kCheckpointFormat.write(json, 4);
}

bool looks_like_manifest(std::string_view text) { return kCheckpointFormat.is_named_in(text); }

Manifest parse_manifest(std::string_view text) {
  kCheckpointFormat.check(text);
  try {
    return manifest_from(Json::parse(text));
  } catch (const std::invalid_argument& error) {
    throw Malformed(std::string("is not a valid manifest: ") + error.what());
  }
}

}  // namespace keyrow::checkpoint
