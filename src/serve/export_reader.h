// The implementation of Export, on a Directory that tests can replace.
#pragma once

#include <map>
#include <memory>

#include "checkpoint/directory.h"
#include "serve/export_manifest.h"

namespace keyrow::serve {

class MappedExport final : public Export {
 public:
  // Versions whose mappings, and what is known of their blocks, are used again. Any may be null.
  using Earlier = std::initializer_list<const MappedExport*>;

  // If an exporter replaces the version meanwhile, it opens the new one.
  static std::shared_ptr<const MappedExport> open(const std::filesystem::path& path,
                                                  Earlier earlier = {});

  MappedExport(const checkpoint::Directory& directory, const std::string& manifest_text,
               Earlier earlier = {});

  const std::string& id() const override { return manifest_.id; }
  const std::string& metadata() const override { return manifest_.metadata; }
  std::uint64_t bytes() const override { return bytes_; }
  std::span<const ExportedTable> tables() const override { return tables_; }
  const ExportedTable* find(std::string_view name) const override;
  Tensors tensors() const override;
  void verify() const override;

  // The same tensors in place. Their bytes must be verified before they are used. Without
  // tensors, there is no file.
  std::pair<Tensors, std::shared_ptr<const BlockFile>> mapped_tensors() const;

  // Verifies the files that `other` does not share, and those in which damage has been seen.
  void verify_changes(const MappedExport& other) const;
  bool has_files_of(const MappedExport& other) const { return files_ == other.files_; }

 private:
  std::shared_ptr<const BlockFile> file_named(const std::string& name) const;

  ExportManifest manifest_;
  std::uint64_t bytes_;
  std::map<std::string, std::shared_ptr<const BlockFile>> files_;
  std::vector<ExportedTable> tables_;
  std::map<std::string_view, const ExportedTable*> by_name_;
};

// Both throw DamagedExport if a file is missing or is another one.
std::shared_ptr<const BlockFile> map_file(const checkpoint::Directory& directory,
                                          const BlockFileRecord& record);
std::vector<std::shared_ptr<const Segment>> map_segments(const checkpoint::Directory& directory,
                                                         const TableEntry& table);

}  // namespace keyrow::serve
