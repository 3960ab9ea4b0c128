// Splits text cells that hold lists, such as a|b|c or [1, 2, 3], into their items.
#pragma once

#include <cstdint>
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

}  // namespace keyrow::data
