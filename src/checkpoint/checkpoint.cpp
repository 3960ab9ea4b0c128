#include "checkpoint/checkpoint.h"

#include <set>

#include "base/error.h"
#include "checkpoint/json.h"
#include "checkpoint/loader.h"
#include "checkpoint/model_file.h"
#include "checkpoint/names.h"
#include "checkpoint/saver.h"
#include "keyrow/snapshot.h"

namespace keyrow {
namespace checkpoint {

void save_to(std::shared_ptr<Directory> directory, std::span<const CheckpointTable> tables,
             const SaveOptions& options) {
  try {
    if (options.extra) Json::parse(*options.extra);
  } catch (const Malformed& error) {
    fail("save", "extra must be JSON, but ", error.what());
  }
  Saver saver(std::move(directory));
  std::set<std::string> roles;
  if (options.extra) roles.insert("extra");
  if (options.tensors) roles.insert("model");
  if (options.incremental) saver.begin_increment(tables, roles);
  if (options.tensors) write_model_file(saver, *options.tensors);
  if (options.extra) {
    saver.begin_file("extra", {{kDocument, "U8", {options.extra->size()}}});
    saver.append(*options.extra);
    saver.end_file();
  }
  saver.write_tables(tables, std::vector(tables.size(), options.incremental));
  saver.commit();
}

LoadResult load_from(std::shared_ptr<const Directory> directory,
                     std::span<const CheckpointTable> tables, const LoadOptions& options) {
  Loader loader(std::move(directory));
  LoadResult result = loader.match(tables, options.strict);
  if (const TensorReader* file = loader.file("extra")) {
    const TensorInfo& text = file->tensor(kDocument);
    file->read(text, 0, result.extra.emplace(text.bytes(), '\0'));
  }
  if (const TensorReader* file = options.with_tensors ? loader.file("model") : nullptr) {
    auto [tensors, others] = read_model_file(*file);
    if (options.strict && !others.empty()) {
      fail("load", loader.path_of("model"),
           " has dense state that is not a tensor: ", quoted_list(others),
           "; without strict, the tensors are loaded");
    }
    result.tensors = std::move(tensors);
    result.unexpected.insert(result.unexpected.end(), others.begin(), others.end());
  }
  loader.verify_tables();
  loader.apply();
  for (const auto& [table, module, optimizer, rows_hold_counts] : tables) {
    const std::uint64_t excess = rows_over_limit(table);
    if (excess > 0 && loader.manifest().find(module, table.options().name) != nullptr)
      result.excess_rows[label_of(module, table.options().name)] = excess;
  }
  return result;
}

}  // namespace checkpoint

using checkpoint::Directory;

void save(const std::filesystem::path& path, std::span<const CheckpointTable> tables,
          const SaveOptions& options) {
  checkpoint::save_to(Directory::open(path, Directory::Use::kSave), tables, options);
}

LoadResult load(const std::filesystem::path& path, std::span<const CheckpointTable> tables,
                const LoadOptions& options) {
  return checkpoint::load_from(Directory::open(path, Directory::Use::kLoad), tables, options);
}

std::vector<SavedTable> saved_tables(const std::filesystem::path& path) {
  const checkpoint::Loader loader(Directory::open(path, Directory::Use::kLoad));
  std::vector<SavedTable> tables;
  for (const checkpoint::TableRecord& record : loader.manifest().tables) {
    tables.push_back({record.module, record.options, record.counters.rows, record.bytes()});
  }
  return tables;
}

}  // namespace keyrow
