#include "serve/export_writer.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <system_error>

#include "base/error.h"
#include "base/parallel.h"
#include "base/shapes.h"
#include "checkpoint/names.h"
#include "checkpoint/tensor_file.h"
#include "serve/export_reader.h"
#include "serve/table_export.h"

namespace keyrow::serve {
namespace {

using checkpoint::Directory;

// The manifest's text, which is sure to be readable.
std::string readable_text(const ExportManifest& manifest) {
  try {
    std::string text = write_export_manifest(manifest);
    parse_export_manifest(text);
    return text;
  } catch (const checkpoint::Malformed& error) {
    fail("export", "what would describe these tables ", error.what());
  }
}

// The manifest without any files. Throws if the arguments are at fault.
ExportManifest outline_of(std::span<const TableSource> tables, const Tensors& tensors,
                          std::string_view metadata) {
  ExportManifest manifest;
  manifest.id = checkpoint::new_save_id();
  manifest.metadata = metadata;
  std::set<std::string_view> names;
  for (const TableSource& table : tables) {
    check_spec(table.spec);
    if (!names.insert(table.spec.name).second)
      fail("export", "two tables are named '", table.spec.name, "'");
    manifest.tables.push_back({table.spec});
  }
  readable_text(manifest);
  for (const auto& [name, tensor] : tensors) {
    manifest.tensors.push_back({name, tensor.dtype, tensor.shape});
    if (manifest.tensors.back().bytes() != tensor.bytes.size())
      fail("export", "the ", tensor.bytes.size(), " bytes of '", name, "' do not fit its shape");
  }
  return manifest;
}

std::string_view text_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()};
}

// For a file that is listed with tensors of the same names, dtypes and shapes.
bool holds_tensors(const Directory& directory, const BlockFileRecord& record,
                   const Tensors& tensors) try {
  const auto file = map_file(directory, record);
  file->verify();
  const char* next = file->data();
  for (const auto& [name, tensor] : tensors) {
    if (text_of(tensor) != std::string_view(next, tensor.bytes.size())) return false;
    next += round_up(tensor.bytes.size(), kTensorAlignment);
  }
  file->check_unchanged();
  return true;
} catch (const DamagedExport&) {
  return false;
}

class Exporter {
 public:
  Exporter(Directory& directory, ExportManifest outline)
      : directory_(directory), manifest_(std::move(outline)) {
    const auto text = checkpoint::read_manifest_text(directory, kExportManifestName);
    if (!text) return;
    try {
      old_ = parse_export_manifest(*text);
    } catch (const checkpoint::Malformed&) {
      old_is_unreadable_ = true;
      if (!kExportFormat.is_named_in(*text) &&
          std::ranges::none_of(directory.list(), is_export_file)) {
        fail("export", directory.path_of(kExportManifestName),
             " is not an export's manifest, and would be replaced; move it away");
      }
    }
  }

  ExportResult write(std::span<const TableSource> tables, const Tensors& tensors) {
    // What a killed exporter has left may be what fills the disk. If it was killed just after its
    // rename, that must reach the disk before the files of the version before it go.
    directory_.sync();
    if (!old_is_unreadable_) remove_unlisted(old_, "");
    std::string text;
    try {
      write_files(tables, tensors);
      if (is_unchanged()) return result_for(old_, write_export_manifest(old_));
      text = readable_text(manifest_);
      const auto draft = directory_.create(file_name("manifest"));
      draft->append(text);
      draft->sync();
      directory_.sync();
    } catch (...) {
      remove_unlisted(old_, manifest_.id);
      throw;
    }
    // From here on a failure may leave either manifest, so the files of both stay.
    directory_.rename(file_name("manifest"), kExportManifestName);
    directory_.sync();
    remove_unlisted(manifest_, "");
    return result_for(manifest_, text);
  }

 private:
  std::string file_name(const std::string& part) const {
    return manifest_.id + "-" + part + kExportExtension;
  }

  void write_files(std::span<const TableSource> tables, const Tensors& tensors) {
    std::map<std::string_view, const TableEntry*> old_tables;
    for (const TableEntry& table : old_.tables) old_tables[table.spec.name] = &table;
    for (std::size_t t = 0; t < tables.size(); ++t) {
      manifest_.tables[t] = export_table(directory_, file_name(std::to_string(t)), tables[t],
                                         old_tables[tables[t].spec.name]);
    }
    if (tensors.empty()) return;
    if (old_.tensor_file && old_.tensors == manifest_.tensors &&
        holds_tensors(directory_, *old_.tensor_file, tensors)) {
      manifest_.tensor_file = old_.tensor_file;
      return;
    }
    BlockFileWriter file(directory_, file_name("tensors"), new_file_seed());
    for (const auto& [name, tensor] : tensors) {
      file.append(text_of(tensor));
      file.pad_to(kTensorAlignment);
    }
    manifest_.tensor_file = file.finish();
  }

  bool is_unchanged() const {
    ExportManifest renamed = manifest_;
    renamed.id = old_.id;
    return !old_.id.empty() && renamed == old_;
  }

  ExportResult result_for(const ExportManifest& manifest, const std::string& text) const {
    ExportResult result = {manifest.id, text.size(), manifest.id == old_.id ? 0 : text.size()};
    for (const BlockFileRecord* file : manifest.files()) {
      result.bytes += file->bytes();
      if (file->name.starts_with(manifest_.id)) result.bytes_written += file->bytes();
    }
    return result;
  }

  // Removes the files of exports that start with `prefix` and that `kept` does not list.
  void remove_unlisted(const ExportManifest& kept, const std::string& prefix) try {
    std::set<std::string_view> listed;
    for (const BlockFileRecord* file : kept.files()) listed.insert(file->name);
    for (const std::string& name : directory_.list()) {
      if (name.starts_with(prefix) && is_export_file(name) && !listed.contains(name)) {
        directory_.remove(name);
      }
    }
  } catch (
      const std::system_error&) {  // NOLINT(bugprone-empty-catch): the next export removes them.
  }

  Directory& directory_;
  ExportManifest manifest_;
  ExportManifest old_;  // Without an id if there is none.
  bool old_is_unreadable_ = false;
};

}  // namespace

TableSource source_of(const Table& table, RowFormat format) {
  const TableOptions& options = table.options();
  return {{options.name, table.dim(), format, options.padding_idx},
          [table] { return table.keys(); },
          [table](auto keys, auto /*positions*/, auto rows) { table.get(keys, rows); }};
}

TableSource source_of(TableSpec spec, std::span<const Key> keys, MatrixView<const float> rows) {
  check_shape("export", "the rows of '" + spec.name + "'", rows, keys.size(), spec.dim);
  return {std::move(spec), [keys] { return std::vector(keys.begin(), keys.end()); },
          [rows](auto /*keys*/, auto positions, auto to) {
            for (std::size_t i = 0; i < positions.size(); ++i)
              std::copy_n(rows.data + positions[i] * rows.stride, to.columns,
                          to.data + i * to.stride);
          }};
}

ExportResult write_export_to(Directory& directory, std::span<const TableSource> tables,
                             const Tensors& tensors, std::string_view metadata) {
  return Exporter(directory, outline_of(tables, tensors, metadata)).write(tables, tensors);
}

ExportResult write_export(const std::filesystem::path& path, std::span<const TableSource> tables,
                          const Tensors& tensors, std::string_view metadata) {
  if (path.empty()) fail("export", "the path is empty");
  ExportManifest outline = outline_of(tables, tensors, metadata);
  const auto directory = Directory::open(path, Directory::Use::kSave);
  return Exporter(*directory, std::move(outline)).write(tables, tensors);
}

}  // namespace keyrow::serve
