// Text: records, cells, and the generated log.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "data/cells.h"
#include "data/generator.h"
#include "data/records.h"

namespace keyrow::bindings {
namespace {

using data::Decimal;

// An Arrow column's offsets and bytes, and its decimal mark.
using Column = std::tuple<Array, Array, Decimal>;

data::TextColumn text_of(const Column& column) {
  const auto& [offsets, text, decimal] = column;
  const auto bytes = span_of<const std::uint8_t>({"read", "text"}, text);
  return {ints({"read", "offsets"}, offsets),
          {reinterpret_cast<const char*>(bytes.data()), bytes.size()},
          decimal};
}

std::vector<data::TextColumn> views_of(const std::vector<Column>& columns) {
  std::vector<data::TextColumn> views;
  views.reserve(columns.size());
  for (const Column& column : columns) views.push_back(text_of(column));
  return views;
}

void bind_cells(nb::module_& module) {
  nb::enum_<Decimal>(module, "Decimal")
      .value("POINT", Decimal::kPoint)
      .value("COMMA", Decimal::kComma)
      .value("LIKELY_POINT", Decimal::kLikelyPoint)
      .value("UNKNOWN", Decimal::kUnknown);
  module.def(
      "read_keys",
      [](const Column& column, const MutableArray& keys) {
        data::read_keys(text_of(column), span_of<Key>({"read", "keys"}, keys));
      },
      ReleaseGil());
  module.def(
      "read_ids",
      [](const std::vector<Column>& columns, const MutableArray& keys) {
        return data::read_ids(views_of(columns), matrix_of<Key>({"read", "keys"}, keys));
      },
      ReleaseGil());
  module.def("read_bags", [](const Column& column, bool may_be_empty, const MutableArray& ends) {
    return numpy_of([&] {
      return data::read_bags(text_of(column), may_be_empty,
                             span_of<std::int64_t>({"read", "ends"}, ends));
    });
  });
  module.def(
      "read_numbers",
      [](const std::vector<Column>& columns, bool logarithm, const MutableArray& values) {
        if (values.dtype() == nb::dtype<double>()) {
          return data::read_numbers(views_of(columns), logarithm,
                                    matrix_of<double>({"read", "values"}, values));
        }
        data::read_numbers(views_of(columns), logarithm,
                           matrix_of<float>({"read", "values"}, values));
      },
      ReleaseGil());
  module.def(
      "read_labels",
      [](const Column& column, const MutableArray& labels) {
        data::read_labels(text_of(column), span_of<float>({"read", "labels"}, labels));
      },
      ReleaseGil());
}

void bind_records(nb::module_& module) {
  using Broken = data::BrokenRecord;
  nb::enum_<Broken::Fault>(module, "Fault")
      .value("FIELDS", Broken::Fault::kFields)
      .value("QUOTE", Broken::Fault::kQuote)
      .value("LENGTH", Broken::Fault::kLength);
  nb::enum_<data::Quoting>(module, "Quoting")
      .value("NONE", data::Quoting::kNone)
      .value("STRICT", data::Quoting::kStrict)
      .value("UNSURE", data::Quoting::kUnsure);
  nb::class_<Broken>(module, "BrokenRecord")
      .def_ro("fault", &Broken::fault)
      .def_ro("line", &Broken::line)
      .def_ro("fields", &Broken::fields);
  // Returns the bytes and lines dealt with, each row's line, the broken records and the rows' text.
  module.def("scan_records", [](const nb::bytes& text, bool is_last, char separator,
                                data::Quoting quoting, bool keeps_empty_rows, std::size_t fields,
                                const nb::bytes& header, std::size_t most_bytes) {
    const data::RecordShape shape = {
        separator, quoting, keeps_empty_rows, fields, {header.c_str(), header.size()}, most_bytes};
    const std::string_view view(text.c_str(), text.size());
    data::Records records;
    const auto row_lines = numpy_of(
        [&] { return std::move((records = data::scan_records(view, shape, is_last)).row_lines); });
    const nb::object rows = records.rows
                                ? nb::object(nb::bytes(records.rows->data(), records.rows->size()))
                                : nb::none();
    return nb::make_tuple(records.bytes, records.lines, row_lines, records.broken, rows);
  });
}

}  // namespace

void bind_data(nb::module_& module) {
  bind_cells(module);
  bind_records(module);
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
