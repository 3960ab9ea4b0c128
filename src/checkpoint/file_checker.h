// Tells whether files that an earlier save wrote still hold what it wrote.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "checkpoint/directory.h"
#include "checkpoint/manifest.h"

namespace keyrow::checkpoint {

// Whether the file is there, with its size.
bool is_present(const Directory& directory, const FileRecord& record);

// A file's checksum is computed only if its stamp differs from the recorded one, and only once.
class FileChecker {
 public:
  explicit FileChecker(const Directory& directory) : directory_(directory) {}

  // If it is intact, `record` gets the stamp that the file has now.
  bool check(FileRecord& record);

 private:
  std::optional<FileRecord> examine(FileRecord record) const;

  const Directory& directory_;
  std::map<std::string, std::optional<FileRecord>> results_;  // By name. Empty if it is damaged.
};

}  // namespace keyrow::checkpoint
