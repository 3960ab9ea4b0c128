#include "serve/export_reader.h"

#include <cstring>
#include <system_error>

#include "base/buffer.h"
#include "base/error.h"
#include "base/parallel.h"
#include "checkpoint/tensor_file.h"

namespace keyrow::serve {
namespace {

using checkpoint::Directory;

std::unique_ptr<checkpoint::InputFile> listed_file(const Directory& directory,
                                                   const std::string& name) {
  std::unique_ptr<checkpoint::InputFile> file = directory.read(name);
  if (!file) fail<DamagedExport>("export", directory.path_of(name), " is missing");
  return file;
}

ExportManifest checked_manifest(const Directory& directory, const std::string& text) {
  try {
    return parse_export_manifest(text);
  } catch (const checkpoint::Malformed& error) {
    fail<DamagedExport>("export", directory.path_of(kExportManifestName), " ", error.what());
  }
}

template <class FileOf>
std::vector<std::shared_ptr<const Segment>> segments_of(const TableEntry& table,
                                                        const FileOf& file_of) {
  std::vector<std::shared_ptr<const Segment>> segments;
  segments.reserve(table.segments.size());
  for (const SegmentRecord& segment : table.segments)
    segments.push_back(std::make_shared<Segment>(file_of(segment.file), segment.keys, table.spec));
  return segments;
}

Tensors tensors_at(const ExportManifest& manifest, const std::byte* next,
                   const std::shared_ptr<const void>& owner) {
  Tensors tensors;
  for (const TensorEntry& entry : manifest.tensors) {
    tensors[entry.name] = {entry.dtype, entry.shape, {next, entry.bytes()}, owner};
    next += round_up(entry.bytes(), kTensorAlignment);
  }
  return tensors;
}

}  // namespace

std::shared_ptr<const BlockFile> map_file(const Directory& directory,
                                          const BlockFileRecord& record) {
  return std::make_shared<BlockFile>(*listed_file(directory, record.name), record,
                                     directory.path_of(record.name));
}

std::vector<std::shared_ptr<const Segment>> map_segments(const Directory& directory,
                                                         const TableEntry& table) {
  return segments_of(table, [&](const BlockFileRecord& file) { return map_file(directory, file); });
}

std::shared_ptr<const MappedExport> MappedExport::open(const std::filesystem::path& path,
                                                       Earlier earlier) {
  if (path.empty()) fail("export", "the path is empty");
  std::exception_ptr failure;
  std::optional<std::string> failed_text;
  for (;;) {
    const auto directory = Directory::open(path, Directory::Use::kUnlocked);
    auto text = checkpoint::read_manifest_text(*directory, kExportManifestName);
    // Files go only after their manifest has, so under the same manifest a failure is real.
    if (failure && text == failed_text) std::rethrow_exception(failure);
    try {
      if (text) return std::make_shared<MappedExport>(*directory, *text, earlier);
      throw std::system_error(ENOENT, std::generic_category(),
                              path.string() + " is not an export, which `keyrow export` and " +
                                  "kr.export make: it lacks " + kExportManifestName);
    } catch (const std::exception&) {
      failure = std::current_exception();
      failed_text = std::move(text);
    }
  }
}

MappedExport::MappedExport(const Directory& directory, const std::string& manifest_text,
                           Earlier earlier)
    : manifest_(checked_manifest(directory, manifest_text)), bytes_(manifest_text.size()) {
  const auto file_of = [&](const BlockFileRecord& record) {
    bytes_ += record.bytes();
    for (const MappedExport* version : earlier) {
      const auto known = version ? version->file_named(record.name) : nullptr;
      if (known && known->record() == record &&
          known->stands_for(*listed_file(directory, record.name))) {
        return files_[record.name] = known;
      }
    }
    return files_[record.name] = map_file(directory, record);
  };
  for (const TableEntry& table : manifest_.tables)
    tables_.emplace_back(table.spec, table.rows, segments_of(table, file_of));
  if (manifest_.tensor_file) file_of(*manifest_.tensor_file);
  for (const ExportedTable& table : tables_) by_name_[table.name()] = &table;
}

std::shared_ptr<const BlockFile> MappedExport::file_named(const std::string& name) const {
  const auto found = files_.find(name);
  return found == files_.end() ? nullptr : found->second;
}

const ExportedTable* MappedExport::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

Tensors MappedExport::tensors() const {
  if (!manifest_.tensor_file) return {};
  const BlockFile& file = *file_named(manifest_.tensor_file->name);
  file.verify();
  const auto copy = std::make_shared<Buffer<std::byte>>(file.record().payload + 1);
  std::memcpy(copy->data(), file.data(), file.record().payload);
  file.check_unchanged();
  return tensors_at(manifest_, copy->data(), copy);
}

std::pair<Tensors, std::shared_ptr<const BlockFile>> MappedExport::mapped_tensors() const {
  if (!manifest_.tensor_file) return {};
  const std::shared_ptr<const BlockFile> file = file_named(manifest_.tensor_file->name);
  return {tensors_at(manifest_, reinterpret_cast<const std::byte*>(file->data()), file), file};
}

void MappedExport::verify() const {
  for (const auto& [name, file] : files_) file->verify();
}

void MappedExport::verify_changes(const MappedExport& other) const {
  for (const auto& [name, file] : files_) {
    if (file != other.file_named(name) || file->damaged()) file->verify();
  }
}

std::shared_ptr<const Export> Export::open(const std::filesystem::path& path) {
  return MappedExport::open(path);
}

const ExportedTable& Export::table(std::string_view name) const {
  const ExportedTable* const found = find(name);
  if (found == nullptr) fail("export", "there is no table '", name, "'");
  return *found;
}

}  // namespace keyrow::serve
