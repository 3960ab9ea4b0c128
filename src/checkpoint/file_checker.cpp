#include "checkpoint/file_checker.h"

#include <stdexcept>
#include <system_error>

#include "checkpoint/tensor_file.h"

namespace keyrow::checkpoint {

bool is_present(const Directory& directory, const FileRecord& record) {
  const std::unique_ptr<InputFile> file = directory.read(record.name);
  return file && file->size() == record.bytes;
}

bool FileChecker::check(FileRecord& record) {
  if (!results_.contains(record.name)) results_.emplace(record.name, examine(record));
  const std::optional<FileRecord>& result = results_.at(record.name);
  if (result) record = *result;
  return result.has_value();
}

std::optional<FileRecord> FileChecker::examine(FileRecord record) const {
  try {
    const std::unique_ptr<InputFile> file = directory_.read(record.name);
    if (!file || file->size() != record.bytes) return std::nullopt;
    const std::optional<std::uint64_t> stamp = file->stamp();
    if (!stamp || stamp != record.stamp) TensorReader(directory_, record).verify_checksum();
    record.stamp = stamp;
    return record;
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  } catch (const std::system_error&) {  // A load could not read it either.
    return std::nullopt;
  }
}

}  // namespace keyrow::checkpoint
