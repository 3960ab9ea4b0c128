// What a checkpoint consists of; see docs/checkpoint-format.md.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/header.h"
#include "keyrow/table.h"
#include "math/update.h"

namespace keyrow::checkpoint {

constexpr std::uint64_t kFormatVersion = 1;

// No age, count of steps or size in a manifest is larger, so sums of two cannot overflow.
constexpr std::uint64_t kLargestCount = std::uint64_t{1} << 62;

struct FileRecord {
  std::string name;
  std::uint64_t bytes = 0;
  std::uint64_t xxh64 = 0;
  // The file's InputFile::stamp(), when it last had that checksum.
  std::optional<std::uint64_t> stamp = std::nullopt;
};

enum class PartKind : std::uint8_t { kRows, kRemoved, kWaiting };

// Keys in ascending order, and what belongs to them.
struct Part {
  PartKind kind;
  std::uint64_t count;
  std::uint64_t older_by = 0;  // Steps to add to its ages.
  FileRecord file = {};
  std::optional<FileRecord> state = std::nullopt;
};

struct OptimizerRecord {
  math::RuleKind rule;
  std::uint64_t steps;
  std::uint64_t width;
  float initial;
};

struct TableRecord {
  std::string module;
  TableOptions options;
  TableStats counters;  // `bytes` is not saved.
  std::optional<OptimizerRecord> optimizer;
  std::vector<Part> parts;  // To be applied in this order.

  // The tensors of a part's two files.
  std::vector<TensorInfo> tensors_of(const Part& part) const;
  std::vector<TensorInfo> state_tensors_of(const Part& part) const;
  std::uint64_t bytes() const;
};

struct Manifest {
  std::string id;
  std::map<std::string, FileRecord> files;  // The files other than the tables', by role.
  std::vector<TableRecord> tables;

  const TableRecord* find(const std::string& module, const std::string& name) const;
  std::vector<const FileRecord*> all_files() const;

  // Adds the parts that another rank has written for the same save.
  void merge(const Manifest& other);
};

// "module.name", or the name alone, for messages.
std::string label_of(const std::string& module, const std::string& name);
// The first few of these in quotes, for messages.
std::string quoted_list(const std::vector<std::string>& names);

std::string write_manifest(const Manifest& manifest);

// Whether this text starts as the manifests of all versions do.
bool looks_like_manifest(std::string_view text);

// Throws Malformed, whose text follows the file's name in a message.
Manifest parse_manifest(std::string_view text);

// Puts a first line, with the checksum, before the rest of a manifest.
std::string seal(std::string_view body);

}  // namespace keyrow::checkpoint
