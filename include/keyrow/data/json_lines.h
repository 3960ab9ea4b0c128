// Turns JSON Lines into columns of text. A number stays as it is written and a field may change
// its type from line to line, where Arrow's reader would round a 64-bit id or give up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keyrow/data/column.h"

namespace keyrow::data {

// Lines count from 0. A blank one is neither a row nor broken.
struct JsonRows {
  std::vector<std::uint32_t> row_lines;
  std::vector<std::uint32_t> broken_lines;  // Those that are not one object.
  std::vector<TextBuilder> columns;
};

struct JsonFields {
  // In the order of their first use. The field b of an object a is named a.b.
  std::vector<std::string> names;
  std::vector<std::uint32_t> broken_lines;
};

// Finds no more than `max_names`.
JsonFields json_fields(std::string_view lines, std::size_t max_names);

// The lines that are rows, or broken. It does not look into them.
std::vector<std::uint32_t> nonblank_lines(std::string_view lines);

enum class JsonValues : std::uint8_t {
  kCells,  // As a CSV file would have them: a boolean is True or False.
  kTyped,  // A string's text comes after a quote, and any other value stays as it is written.
};

// A null or absent field is empty, and a number or an array stays as it is written.
JsonRows read_json_lines(std::string_view lines, std::span<const std::string> names,
                         JsonValues values = JsonValues::kCells);

}  // namespace keyrow::data
