#include "serve/block_file.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "base/parallel.h"
#include "base/random.h"
#include "base/xxh64.h"
#include "keyrow/serve/export.h"

namespace keyrow::serve {
namespace {

// Whole huge pages, so that the kernel can cache and map the file in such pages.
constexpr std::size_t kWriteBytes = std::size_t{2} << 20;

std::uint64_t block_checksum(std::string_view bytes, std::uint64_t seed, std::uint64_t block) {
  return xxh64(bytes) ^ derive(seed, block);
}

std::shared_ptr<const char> checked_mapping(const checkpoint::InputFile& file,
                                            const BlockFileRecord& record,
                                            const std::string& path) {
  const auto refuse = [&](const std::string& cause) {
    throw DamagedExport("[export] " + path + " is cut short or is another file: " + cause);
  };
  if (file.size() != record.bytes()) {
    refuse("it has " + std::to_string(file.size()) + " bytes, and must have " +
           std::to_string(record.bytes()));
  }
  std::uint64_t seed = 0;
  file.read(record.bytes() - sizeof seed, {reinterpret_cast<char*>(&seed), sizeof seed});
  if (seed != record.seed) refuse("it does not end as the manifest says");
  return file.map();
}

}  // namespace

std::uint64_t new_file_seed() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>()(source) | std::uint64_t{1} << 63;
}

BlockFileWriter::BlockFileWriter(checkpoint::Directory& directory, std::string name,
                                 std::uint64_t seed)
    : record_{std::move(name), seed}, file_(directory.create(record_.name)) {}

void BlockFileWriter::append(std::string_view bytes) {
  record_.payload += bytes.size();
  while (!bytes.empty()) {
    const std::string_view piece = bytes.substr(0, kWriteBytes - pending_.size());
    pending_ += piece;
    bytes.remove_prefix(piece.size());
    if (pending_.size() == kWriteBytes) flush();
  }
}

void BlockFileWriter::pad_to(std::size_t multiple) {
  append(std::string(round_up(record_.payload, multiple) - record_.payload, '\0'));
}

void BlockFileWriter::flush() {
  for (std::size_t at = 0; at < pending_.size(); at += kChecksumBlock) {
    const std::string_view block = std::string_view(pending_).substr(at, kChecksumBlock);
    checksums_.push_back(block_checksum(block, record_.seed, checksums_.size()));
  }
  file_->append(pending_);
  pending_.clear();
}

BlockFileRecord BlockFileWriter::finish() {
  pad_to(8);
  flush();
  checksums_.push_back(record_.seed);
  file_->append({reinterpret_cast<const char*>(checksums_.data()), 8 * checksums_.size()});
  file_->sync();
  return record_;
}

BlockFile::BlockFile(const checkpoint::InputFile& file, BlockFileRecord record, std::string path)
    : record_(std::move(record)),
      path_(std::move(path)),
      mapped_stamp_(file.stamp()),
      data_(checked_mapping(file, record_, path_)),
      guard_(data(), record_.bytes()),
      valid_blocks_(static_cast<std::uint8_t*>(std::calloc(record_.blocks() + 1, 1)), std::free),
      checked_stamp_(mapped_stamp_.value_or(0)) {
  if (!valid_blocks_) throw std::bad_alloc();
}

void BlockFile::refuse(const std::string& cause) const {
  damaged_ = true;
  throw DamagedExport("[export] " + path_ + " " + cause);
}

bool BlockFile::is_unchanged() const {
  // Truncation zeroes the rest of the new last page without any signal, so the seed is read too.
  // The fence keeps that read after those of the caller.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return __atomic_load_n(stored_seed(), __ATOMIC_ACQUIRE) == record_.seed && !guard_.lost();
}

void BlockFile::check_unchanged() const {
  if (!is_unchanged()) [[unlikely]]
    refuse("was cut short or overwritten while it was in use, or the disk failed to read it");
}

bool BlockFile::matches_checksum(std::uint64_t block) const {
  std::uint64_t stored = 0;
  std::memcpy(&stored, data() + record_.payload + 8 * block, sizeof stored);
  const std::string_view payload(data(), record_.payload);
  return stored == block_checksum(payload.substr(block * kChecksumBlock, kChecksumBlock),
                                  record_.seed, block);
}

void BlockFile::check_block(std::uint64_t block) const {
  if (!matches_checksum(block)) {
    check_unchanged();
    refuse("is damaged: block " + std::to_string(block) + " does not match its checksum");
  }
  is_valid(block).store(1, std::memory_order_relaxed);
}

void BlockFile::verify() const {
  if (!verified()) need(0, record_.payload);
  check_unchanged();
  verified_ = true;
}

bool BlockFile::stands_for(const checkpoint::InputFile& file) const {
  if (!is_unchanged()) return false;
  const std::optional<std::uint64_t> stamp = file.stamp();
  // A file that is still the damaged one need not be read again to find that out.
  if (damaged() && stamp && stamp == mapped_stamp_) return true;
  if (stamp != checked_stamp_.load()) {
    for (std::uint64_t block = 0; block < record_.blocks(); ++block) {
      if (!is_valid(block) || matches_checksum(block)) continue;
      is_valid(block) = 0;
      verified_ = false;
      damaged_ = true;
    }
    checked_stamp_ = stamp.value_or(0);
  }
  return !damaged();
}

}  // namespace keyrow::serve
