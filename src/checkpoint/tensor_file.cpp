#include "checkpoint/tensor_file.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "checkpoint/json.h"
#include "checkpoint/names.h"

namespace keyrow::checkpoint {

TensorWriter::TensorWriter(Directory& directory, std::string name,
                           const std::vector<TensorInfo>& tensors)
    : name_(std::move(name)) {
  std::string header;
  try {
    header = write_header(tensors);
  } catch (const Malformed& error) {
    fail("save", "the tensors cannot be described: ", error.what());
  }
  bytes_ = header.size();
  for (const TensorInfo& tensor : tensors) bytes_ += tensor.bytes();
  file_ = directory.create(name_);
  append(header);
}

void TensorWriter::append(std::string_view bytes) {
  hash_.add(bytes);
  file_->append(bytes);
}

FileRecord TensorWriter::finish() {
  if (hash_.size() != bytes_) {
    fail<std::logic_error>("save", name_, " got ", hash_.size(), " bytes in place of ", bytes_);
  }
  file_->sync();
  return {name_, bytes_, hash_.value()};
}

TensorReader::TensorReader(const Directory& directory, const FileRecord& record)
    : path_(directory.path_of(record.name)), record_(record), file_(directory.read(record.name)) {
  if (!file_) refuse("is missing");
  if (file_->size() != record.bytes) {
    refuse("is cut short or is another file: it has " + std::to_string(file_->size()) +
           " bytes, and must have " + std::to_string(record.bytes));
  }
  try {
    std::string header(std::min<std::uint64_t>(8, record.bytes), '\0');
    read_at(0, header);
    header.resize(header_bytes(header, record.bytes));
    read_at(0, header);
    tensors_ = parse_header(header, record.bytes);
  } catch (const Malformed& error) {
    refuse(std::string("is damaged: ") + error.what());
  }
}

void TensorReader::refuse(const std::string& cause) const { fail("load", path_, " ", cause); }

void TensorReader::read_at(std::uint64_t offset, std::span<char> bytes) const {
  if (file_->read(offset, bytes) != bytes.size()) refuse("was cut short while it was being read");
}

void TensorReader::verify_checksum(std::string_view name, std::string_view copy) const {
  std::string chunk(std::min<std::uint64_t>(kChunkBytes / 2, record_.bytes), '\0');
  Xxh64 hash;
  const auto read_until = [&](std::uint64_t end) {
    while (hash.size() < end) {
      const std::size_t size = std::min<std::uint64_t>(chunk.size(), end - hash.size());
      read_at(hash.size(), {chunk.data(), size});
      hash.add({chunk.data(), size});
    }
  };
  if (!copy.empty()) {
    read_until(tensor(name).offset);
    hash.add(copy);
  }
  read_until(record_.bytes);
  if (hash.value() != record_.xxh64)
    refuse("is damaged or is another file: it does not match its checksum");
}

void TensorReader::expect(const std::vector<TensorInfo>& wanted) const {
  for (const TensorInfo& info : wanted) {
    const TensorInfo& found = tensor(info.name);
    if (std::tie(found.dtype, found.shape) == std::tie(info.dtype, info.shape)) continue;
    refuse("has a tensor \"" + info.name + "\" of another dtype or shape than the manifest says");
  }
}

const TensorInfo& TensorReader::tensor(std::string_view name) const {
  const auto found = std::ranges::find(tensors_, name, &TensorInfo::name);
  if (found == tensors_.end()) refuse("lacks the tensor \"" + std::string(name) + '"');
  return *found;
}

void TensorReader::read(const TensorInfo& tensor, std::uint64_t offset,
                        std::span<char> bytes) const {
  if (offset > tensor.bytes() || bytes.size() > tensor.bytes() - offset) {
    refuse("has less in the tensor \"" + tensor.name + "\" than is wanted");
  }
  read_at(tensor.offset + offset, bytes);
}

std::optional<std::string> read_manifest_text(const Directory& directory, const std::string& name) {
  const std::unique_ptr<InputFile> file = directory.read(name);
  if (!file) return std::nullopt;
  std::string text(std::min<std::uint64_t>(file->size(), Json::kMaxBytes + 1), '\0');
  text.resize(file->read(0, text));
  return text;
}

}  // namespace keyrow::checkpoint
