// The settings of a table. They are fixed when it is made.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "keyrow/arrays.h"

namespace keyrow {

// How rows are stored. Arithmetic, outputs and optimizer state are always float32.
enum class RowType : std::uint8_t { kFloat32, kFloat16, kBFloat16 };

struct Uniform {
  double low = -0.01;
  double high = 0.01;
};

struct Normal {
  double mean = 0;
  double std = 1;
};

// A normal distribution cut at two standard deviations.
struct TruncatedNormal {
  double mean = 0;
  double std = 1;
};

struct Constant {
  double value = 0;
};

using Initializer = std::variant<Uniform, Normal, TruncatedNormal, Constant>;

// Which rows a full table evicts: the least recently or the least frequently used. LFU breaks ties
// by age, and remaining ties go by key. A row that never had a gradient counts as last used in the
// step before it was made, and is evicted before the rows that this step did use.
enum class Eviction : std::uint8_t { kLru, kLfu };

constexpr std::size_t element_bytes(RowType dtype) { return dtype == RowType::kFloat32 ? 4 : 2; }

struct TableOptions {
  std::string name = "table";  // UTF-8, 1 to 128 characters.
  std::int64_t dim = 0;        // 1 to 8,192.
  RowType dtype = RowType::kFloat32;

  // A row's first value depends only on `init`, `seed`, `name`, the key and the column.
  Initializer init = Uniform{};
  std::uint64_t seed = 0;

  // This key reads as zeros, gets no row and is left out of means.
  std::optional<Key> padding_idx = std::nullopt;

  // Counting, admission and eviction happen in a step, from the ids that received a gradient
  // through an inserting lookup, duplicates included. A key that comes back starts afresh.
  //
  // With min_count above 1, a new key reads as zeros. It gets its row at the end of the step in
  // which its count reaches min_count.
  std::int64_t min_count = 1;
  // After each step there are at most this many rows, and four times as many waiting keys.
  std::optional<std::int64_t> max_rows = std::nullopt;
  Eviction eviction = Eviction::kLru;
  // A row, or a waiting key's count, is evicted once it has been unused for more steps than this.
  std::optional<std::int64_t> ttl_steps = std::nullopt;
};

// Throws std::invalid_argument unless a table can be made with these options.
void validate(const TableOptions& options);

}  // namespace keyrow
