// Where the records of delimited text end, and their fields.
#include "keyrow/data/records.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "keyrow/data/fields.h"
#include "module.h"

namespace keyrow::bindings {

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
  // Returns the bytes and lines consumed, each row's line, the broken records and the rows' text.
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
    return nb::make_tuple(records.bytes, records.lines, row_lines, records.broken, rows);
  });
  // Fills `offsets`, and returns the bytes that they point into.
  module.def(
      "split_fields", [](const Array& text, char separator, std::size_t fields,
                         const std::vector<std::size_t>& wanted, const MutableArray& offsets) {
        const auto view = span_of<const std::uint8_t>({"read", "text"}, text);
        const auto matrix = matrix_of<std::int32_t>({"read", "offsets"}, offsets);
        auto bytes = std::make_unique<data::ColumnBytes>();
        {
          const nb::gil_scoped_release release;
          *bytes = data::split_fields({reinterpret_cast<const char*>(view.data()), view.size()},
                                      separator, fields, wanted, matrix);
        }
        const std::span all(bytes->data.get(), bytes->size);
        return nb::ndarray<nb::numpy, std::uint8_t>(all.data(), {all.size()},
                                                    capsule_of(std::move(bytes)));
      });
}

}  // namespace keyrow::bindings
