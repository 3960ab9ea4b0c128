// Splits delimited text that has no quotes into columns, in Arrow's layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "keyrow/arrays.h"

namespace keyrow::data {

struct ColumnBytes {
  std::unique_ptr<char[]> data;
  std::size_t size = 0;
};

// `text` is the rows that scan_records() has accepted: lines of `fields` cells that end in LF, CRLF
// or CR. `offsets` has a row for each of the `wanted` columns, and one more column than there are
// lines. Cell i of wanted[c] becomes the result's bytes from offsets(c, i) to offsets(c, i + 1).
// Throws if the text has another shape, or if a column is wanted twice.
ColumnBytes split_fields(std::string_view text, char separator, std::size_t fields,
                         std::span<const std::size_t> wanted, MatrixView<std::int32_t> offsets);

}  // namespace keyrow::data
