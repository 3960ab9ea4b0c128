// Writing a safetensors file with its checksum, and reading one against its record.
#pragma once

#include <functional>
#include <optional>

#include "base/xxh64.h"
#include "checkpoint/directory.h"
#include "checkpoint/manifest.h"
#include "checkpoint/names.h"

namespace keyrow::checkpoint {

// Fits the second-level cache, so that bytes are copied, hashed and written from there.
constexpr std::size_t kChunkBytes = std::size_t{512} << 10;

template <class T>
std::span<char> chars_of(std::span<T> items) {
  return {reinterpret_cast<char*>(items.data()), items.size_bytes()};
}

class TensorWriter {
 public:
  TensorWriter(Directory& directory, std::string name, const std::vector<TensorInfo>& tensors);

  // The tensors' data, in order. No other thread may change it meanwhile.
  void append(std::string_view bytes);
  FileRecord finish();

 private:
  std::string name_;
  std::unique_ptr<OutputFile> file_;
  Xxh64 hash_;
  std::uint64_t bytes_;
};

// What is wrong with the file is a std::invalid_argument that names it.
class TensorReader {
 public:
  // Checks the file's size and reads its header.
  TensorReader(const Directory& directory, const FileRecord& record);

  // `copy`, unless empty, has been read from the tensor of that name, and is hashed in its place.
  void verify_checksum(std::string_view name = {}, std::string_view copy = {}) const;
  const std::vector<TensorInfo>& tensors() const { return tensors_; }
  void expect(const std::vector<TensorInfo>& wanted) const;

  const TensorInfo& tensor(std::string_view name) const;
  void read(const TensorInfo& tensor, std::uint64_t offset, std::span<char> bytes) const;

  [[noreturn]] void refuse(const std::string& cause) const;

 private:
  void read_at(std::uint64_t offset, std::span<char> bytes) const;

  std::string path_;
  FileRecord record_;
  std::unique_ptr<InputFile> file_;
  std::vector<TensorInfo> tensors_;
};

// Up to one byte more than a manifest may have; nothing if there is no such file.
std::optional<std::string> read_manifest_text(const Directory& directory,
                                              const std::string& name = kManifestName);

}  // namespace keyrow::checkpoint
