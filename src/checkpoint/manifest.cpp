#include "checkpoint/manifest.h"

#include <algorithm>

#include "backend/backend.h"

namespace keyrow::checkpoint {

std::vector<TensorInfo> TableRecord::tensors_of(const Part& part) const {
  std::vector<TensorInfo> tensors = {{"keys", "I64", {part.count}}};
  if (part.kind == PartKind::kWaiting || (part.kind == PartKind::kRows && evicts(options))) {
    tensors.push_back({"usage", "I64", {part.count, 2}});
  }
  if (part.kind == PartKind::kRows) {
    const char* dtype = options.dtype == RowType::kFloat32   ? "F32"
                        : options.dtype == RowType::kFloat16 ? "F16"
                                                             : "BF16";
    tensors.push_back({"rows", dtype, {part.count, static_cast<std::uint64_t>(options.dim)}});
  }
  return tensors;
}

std::vector<TensorInfo> TableRecord::state_tensors_of(const Part& part) const {
  return {{"state", "F32", {part.count, optimizer.value().width}}};
}

std::uint64_t TableRecord::bytes() const {
  std::uint64_t total = 0;
  for (const Part& part : parts) total += part.file.bytes + (part.state ? part.state->bytes : 0);
  return total;
}

const TableRecord* Manifest::find(const std::string& module, const std::string& name) const {
  const auto found = std::ranges::find_if(tables, [&](const TableRecord& table) {
    return table.module == module && table.options.name == name;
  });
  return found != tables.end() ? &*found : nullptr;
}

std::vector<const FileRecord*> Manifest::all_files() const {
  std::vector<const FileRecord*> records;
  records.reserve(files.size());
  for (const auto& entry : files) records.push_back(&entry.second);
  for (const TableRecord& table : tables) {
    for (const Part& part : table.parts) {
      records.push_back(&part.file);
      if (part.state) records.push_back(&*part.state);
    }
  }
  return records;
}

void Manifest::merge(const Manifest& other) {
  for (const TableRecord& added : other.tables) {
    const TableRecord* found = find(added.module, added.options.name);
    if (found == nullptr) {
      tables.push_back(added);
      continue;
    }
    TableRecord& table = tables[found - tables.data()];
    for (const auto counter : {&TableStats::inserts, &TableStats::evictions, &TableStats::misses}) {
      table.counters.*counter += added.counters.*counter;
    }
    table.counters.rows += added.counters.rows;
    if (table.options.max_rows) *table.options.max_rows += added.options.max_rows.value_or(0);
    // Ranks have no key in common, and both lists start with the same parts of earlier saves.
    std::ranges::copy_if(added.parts, std::back_inserter(table.parts),
                         [&](const Part& part) { return part.file.name.starts_with(id); });
    std::stable_partition(table.parts.begin(), table.parts.end(),
                          [](const Part& part) { return part.kind != PartKind::kWaiting; });
  }
}

std::string label_of(const std::string& module, const std::string& name) {
  return module.empty() ? name : module + "." + name;
}

std::string quoted_list(const std::vector<std::string>& names) {
  std::string list;
  for (std::size_t i = 0; i < std::min<std::size_t>(names.size(), 5); ++i)
    list += (i > 0 ? ", '" : "'") + names[i] + "'";
  return names.size() > 5 ? list + " and " + std::to_string(names.size() - 5) + " more" : list;
}

}  // namespace keyrow::checkpoint
