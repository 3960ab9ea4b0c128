// Splits text cells that hold lists, such as a|b|c or [1, 2, 3], into their items, and reads
// lists as bags of keys and as vectors of numbers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "keyrow/data/column.h"

namespace keyrow::data {

struct Lists {
  std::vector<std::int64_t> offsets = {0};  // Of each cell's items.
  TextBuilder items;
};

// An empty cell has no items. With `reads_brackets`, a cell may also be a list as JSON, Python,
// NumPy or PostgreSQL write one, whatever the separator is.
Lists split_cells(const TextCells& cells, std::string_view separator, bool reads_brackets);

// How the lists of a column are read. Text is split as by split_cells(), and a number is a list of
// one. The separator must not be empty.
struct ListRules {
  const CellRules* items;
  std::string_view separator;
  bool reads_brackets;
};

// Appends the keys of the items that are not missing. Unless `may_be_empty`, a bag without any gets
// the missing key. Returns false if an id has lost digits to floating-point rounding.
bool append_bag(const Cell& cell, const ListRules& rules, bool may_be_empty,
                std::vector<Key>& keys);

struct Bags {
  std::vector<std::int64_t> offsets = {0};
  std::vector<Key> keys;
  std::optional<std::size_t> rounded;  // The first cell for which append_bag() returned false.
};

Bags read_bags(const TypedCells& cells, const ListRules& rules, bool may_be_empty);

// Items are read as by read_numbers(), and a missing one is 0. A missing list gives zeros, and one
// of the wrong length NaN.
void read_vector(const Cell& cell, const ListRules& rules, bool logarithm, std::span<float> vector);
void read_vectors(const TypedCells& cells, const ListRules& rules, bool logarithm,
                  MatrixView<float> vectors);

}  // namespace keyrow::data
