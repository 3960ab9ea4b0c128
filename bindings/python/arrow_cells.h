// From the buffers of Arrow's arrays, as _base/arrow.py hands them over, to the engine's cells.
#pragma once

#include <optional>
#include <utility>

#include "arrays.h"
#include "keyrow/data/column.h"

namespace keyrow::bindings {

// An Arrow array's values. With them go the offsets of text, or which integers are present.
using ArrowCells = std::pair<Array, std::optional<Array>>;
// The same, and the offsets of the lists that they form, if any.
using ArrowLists = std::pair<ArrowCells, std::optional<Array>>;

inline data::TextCells text_cells(const ArrowCells& cells) {
  const auto bytes = span_of<const std::uint8_t>({"read", "text"}, cells.first);
  if (!cells.second) throw nb::type_error("[read] text needs its offsets");
  return {ints({"read", "offsets"}, *cells.second),
          {reinterpret_cast<const char*>(bytes.data()), bytes.size()}};
}

inline data::Cells cells_of(const ArrowCells& cells) {
  const auto& [values, extra] = cells;
  const Argument argument = {"read", "values"};
  if (values.dtype() == nb::dtype<float>()) return span_of<const float>(argument, values);
  if (values.dtype() == nb::dtype<double>()) return span_of<const double>(argument, values);
  if (values.dtype() != nb::dtype<std::int64_t>()) return text_cells(cells);
  const auto integers = span_of<const std::int64_t>(argument, values);
  std::optional<std::span<const bool>> present;
  if (extra) present = span_of<const bool>({"read", "present"}, *extra);
  return data::IntegerCells(integers, present);
}

inline data::TypedCells typed_cells(const ArrowLists& cells) {
  if (!cells.second) return {cells_of(cells.first)};
  return {cells_of(cells.first), ints({"read", "lists"}, *cells.second)};
}

}  // namespace keyrow::bindings
