// An input tensor of the Open Inference Protocol, and how it becomes a column's cells.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "serve/request_reader.h"

namespace keyrow::serve {

// As the request gives it. Nothing has been checked.
struct RequestTensor {
  std::string_view name;
  std::string_view datatype;
  std::size_t rank = 0;
  std::array<std::size_t, 2> shape = {0, 1};  // Its first two sizes.

  std::optional<std::span<const Cell>> data;  // Flat, or a list for each row.
  unsigned kinds = 0;                         // The RequestReader::Kinds in `data`.
  std::optional<std::string_view> binary_data;
};

// A cell for each row. Throws InputError unless shape, datatype and data fit each other and the
// column. The cells live as long as `reader` and the request's body.
std::span<const Cell> cells_of(const RequestTensor& tensor, const Column& column,
                               RequestReader& reader);

}  // namespace keyrow::serve
