// Text: records, and the generated log.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "data/generator.h"
#include "data/records.h"

namespace keyrow::bindings {
namespace {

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
