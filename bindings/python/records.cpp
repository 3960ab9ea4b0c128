// Where the records of delimited text end, and their fields.
#include "keyrow/data/records.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "cell_count.h"
#include "keyrow/data/fields.h"
#include "module.h"

namespace keyrow::bindings {
namespace {

using data::Fields;
using FieldColumns = std::vector<std::pair<std::size_t, const data::CellRules*>>;

std::string_view text_in(const Array& text) {
  const auto view = span_of<const std::uint8_t>({"read", "text"}, text);
  return {reinterpret_cast<const char*>(view.data()), view.size()};
}

std::vector<data::Field> fields_to_read(const Fields& fields, const FieldColumns& columns) {
  std::vector<data::Field> views;
  views.reserve(columns.size());
  for (const auto& column : columns) views.push_back({column.first, column.second});
  converted_cells() += columns.size() * fields.rows();
  return views;
}

void bind_fields(nb::module_& module) {
  nb::class_<Fields>(module, "Fields")
      .def(
          "__init__",
          [](Fields* self, const Array& text, char separator, std::size_t fields,
             std::size_t rows) {
            const std::string_view view = text_in(text);
            const nb::gil_scoped_release release;
            new (self) Fields(view, separator, fields, rows);
          },
          nb::keep_alive<1, 2>())
      .def_prop_ro("rows", &Fields::rows)
      // Fills `offsets`, and returns the bytes that they point into.
      .def("split",
           [](const Fields& self, const std::vector<std::size_t>& wanted,
              const MutableArray& offsets) {
             const auto matrix = matrix_of<std::int32_t>({"read", "offsets"}, offsets);
             auto bytes = std::make_unique<data::ColumnBytes>();
             {
               const nb::gil_scoped_release release;
               *bytes = self.split(wanted, matrix);
             }
             const std::span all(bytes->data.get(), bytes->size);
             return nb::ndarray<nb::numpy, std::uint8_t>(all.data(), {all.size()},
                                                         capsule_of(std::move(bytes)));
           })
      .def(
          "read_ids",
          [](const Fields& self, const FieldColumns& columns, const MutableArray& keys) {
            return self.read_ids(fields_to_read(self, columns),
                                 matrix_of<Key>({"read", "keys"}, keys));
          },
          ReleaseGil())
      .def(
          "read_numbers",
          [](const Fields& self, const FieldColumns& columns, bool logarithm, double missing,
             const MutableArray& values) {
            self.read_numbers(fields_to_read(self, columns), logarithm, missing,
                              matrix_of<float>({"read", "values"}, values));
          },
          ReleaseGil());
}

}  // namespace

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
  // Returns the bytes and lines consumed, each row's line, the broken records, the rows' text
  // and their offsets in it.
  module.def("scan_records", [](const nb::bytes& text, bool is_last, char separator,
                                data::Quoting quoting, bool keeps_empty_rows, std::size_t fields,
                                const nb::bytes& header, std::size_t max_bytes) {
    const data::RecordShape shape = {
        separator, quoting, keeps_empty_rows, fields, {header.c_str(), header.size()}, max_bytes};
    const std::string_view view(text.c_str(), text.size());
    data::Records records;
    const auto row_lines = numpy_of(
        [&] { return std::move((records = data::scan_records(view, shape, is_last)).row_lines); });
    const nb::object rows = records.rows
                                ? nb::object(nb::bytes(records.rows->data(), records.rows->size()))
                                : nb::none();
    return nb::make_tuple(records.bytes, records.lines, row_lines, records.broken, rows,
                          numpy_of([&] { return std::move(records.row_offsets); }));
  });
  module.def("take_records", [](const nb::bytes& text, const Array& starts, const Array& ends) {
    const std::string_view view(text.c_str(), text.size());
    std::string records;
    {
      const nb::gil_scoped_release release;
      records = data::take_records(view, span_of<const std::int64_t>({"read", "starts"}, starts),
                                   span_of<const std::int64_t>({"read", "ends"}, ends));
    }
    return nb::bytes(records.data(), records.size());
  });
  bind_fields(module);
}

}  // namespace keyrow::bindings
