// The container of all of an export's data: a payload, a checksum for each block of it, and the
// file's seed. See docs/export-format.md.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/directory.h"
#include "serve/mapping_guard.h"

namespace keyrow::serve {

constexpr std::size_t kChecksumBlock = std::size_t{16} << 10;

struct BlockFileRecord {
  std::string name;
  std::uint64_t seed = 0;     // Random. It ties the file and its checksums to the manifest.
  std::uint64_t payload = 0;  // Its bytes, a multiple of 8. The manifest implies them.

  std::uint64_t blocks() const { return (payload + kChecksumBlock - 1) / kChecksumBlock; }
  std::uint64_t bytes() const { return payload + 8 * blocks() + 8; }
  friend bool operator==(const BlockFileRecord&, const BlockFileRecord&) = default;
};

// Its top bit is set, so that a file's last byte is never zero.
std::uint64_t new_file_seed();

class BlockFileWriter {
 public:
  BlockFileWriter(checkpoint::Directory& directory, std::string name, std::uint64_t seed);

  // It copies the bytes before hashing them.
  void append(std::string_view bytes);
  void pad_to(std::size_t multiple);
  BlockFileRecord finish();

 private:
  void flush();

  BlockFileRecord record_;
  std::unique_ptr<checkpoint::OutputFile> file_;
  std::string pending_;
  std::vector<std::uint64_t> checksums_;
};

// A mapped file. It is thread-safe, and what is wrong with it is a DamagedExport that names it.
//
// A reader calls need() before it uses bytes, and check_unchanged() after.
class BlockFile {
 public:
  // Checks only its size and its seed.
  BlockFile(const checkpoint::InputFile& file, BlockFileRecord record, std::string path);

  const BlockFileRecord& record() const { return record_; }
  const char* data() const { return data_.get(); }

  // What check_unchanged() reads.
  const std::uint64_t* stored_seed() const {
    return reinterpret_cast<const std::uint64_t*>(data() + record_.bytes()) - 1;
  }

  bool verified() const { return verified_.load(std::memory_order_relaxed); }
  bool damaged() const { return damaged_; }

  // Checksums the blocks of these bytes of the payload, unless that has been done.
  void need(std::uint64_t offset, std::size_t bytes) const {
    for (auto block = offset / kChecksumBlock; block * kChecksumBlock < offset + bytes; ++block) {
      if (!is_valid(block).load(std::memory_order_relaxed)) [[unlikely]]
        check_block(block);
    }
  }
  void verify() const;

  // Throws if the file has been truncated, or has had another one copied onto it.
  void check_unchanged() const;

  // Whether this mapping can stand for `file`, which its name leads to now. If that has been
  // touched, the blocks that were found valid are checksummed again.
  bool stands_for(const checkpoint::InputFile& file) const;

 private:
  std::atomic_ref<std::uint8_t> is_valid(std::uint64_t block) const {
    return std::atomic_ref(valid_blocks_.get()[block]);
  }
  bool is_unchanged() const;
  bool matches_checksum(std::uint64_t block) const;
  void check_block(std::uint64_t block) const;
  [[noreturn]] void refuse(const std::string& cause) const;

  BlockFileRecord record_;
  std::string path_;
  std::optional<std::uint64_t> mapped_stamp_;
  std::shared_ptr<const char> data_;
  MappingGuard guard_;
  // From calloc, which need not touch the pages, so that opening takes no longer for a large file.
  std::unique_ptr<std::uint8_t, void (*)(void*)> valid_blocks_;
  mutable std::atomic<bool> verified_ = false;
  mutable std::atomic<bool> damaged_ = false;
  mutable std::atomic<std::uint64_t> checked_stamp_;  // 0 if there is none.
};

}  // namespace keyrow::serve
