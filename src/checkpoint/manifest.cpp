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

std::string label_of(const std::string& module, const std::string& name) {
  return module.empty() ? name : module + "." + name;
}

}  // namespace keyrow::checkpoint
