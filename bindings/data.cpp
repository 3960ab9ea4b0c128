#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "data/cells.h"
#include "data/generator.h"
#include "data/lines.h"

namespace keyrow::bindings {
namespace {

// An Arrow column's offsets and bytes.
using Column = std::pair<Array, Array>;

std::string_view text_of(const Array& bytes) {
  const auto span = span_of<const std::uint8_t>({"read", "text"}, bytes);
  return {reinterpret_cast<const char*>(span.data()), span.size()};
}

data::TextColumn view_of(const Column& column) {
  return {ints({"read", "offsets"}, column.first), text_of(column.second)};
}

std::vector<data::TextColumn> views_of(const std::vector<Column>& columns) {
  std::vector<data::TextColumn> views;
  views.reserve(columns.size());
  for (const Column& column : columns) views.push_back(view_of(column));
  return views;
}

void bind_cells(nb::module_& module) {
  nb::class_<data::Cell>(module, "Cell")
      .def_ro("row", &data::Cell::row)
      .def_ro("column", &data::Cell::column);
  module.def(
      "read_keys",
      [](const std::vector<Column>& columns, const MutableArray& keys) {
        data::read_keys(views_of(columns), matrix_of<Key>({"read", "keys"}, keys));
      },
      ReleaseGil());
  module.def(
      "read_log_counts",
      [](const std::vector<Column>& columns, const MutableArray& values) {
        return data::read_log_counts(views_of(columns),
                                     matrix_of<float>({"read", "values"}, values));
      },
      ReleaseGil());
  module.def(
      "read_labels",
      [](const Column& column, const MutableArray& labels) {
        return data::read_labels(view_of(column), span_of<float>({"read", "labels"}, labels));
      },
      ReleaseGil());
}

}  // namespace

void bind_data(nb::module_& module) {
  bind_cells(module);
  nb::class_<data::LineCounts>(module, "LineCounts")
      .def_ro("lines", &data::LineCounts::lines)
      .def_ro("rows", &data::LineCounts::rows)
      .def_ro("clicks", &data::LineCounts::clicks)
      .def_ro("bytes", &data::LineCounts::bytes)
      .def_ro("broken", &data::LineCounts::broken)
      .def_ro("odd_labels", &data::LineCounts::odd_labels);
  module.def(
      "scan_lines",
      [](const Array& text, std::size_t fields, std::size_t most_rows) {
        return data::scan_lines(text_of(text), fields, most_rows);
      },
      ReleaseGil());
  module.def("generate_criteo", [](std::uint64_t seed, std::uint64_t first,
                                   const MutableArray& logits, const MutableArray& labels) {
    std::string text;
    {
      const nb::gil_scoped_release release;
      text = data::generate_criteo(seed, first, span_of<float>({"generate", "logits"}, logits),
                                   span_of<std::uint8_t>({"generate", "labels"}, labels));
    }
    return nb::bytes(text.data(), text.size());
  });
}

}  // namespace keyrow::bindings
