// Columns of a log: their keys, numbers, lists and profiles.
#include "keyrow/data/cells.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "arrow_cells.h"
#include "cell_count.h"
#include "keyrow/data/conventions_v1.h"
#include "keyrow/data/json_lines.h"
#include "keyrow/data/lists.h"
#include "keyrow/data/profile.h"
#include "module.h"

namespace keyrow::bindings {
namespace {

using data::CellRules;
using data::Decimal;
using data::Profile;

using ArrowColumn = std::pair<ArrowCells, const CellRules*>;

data::Column column_of(const ArrowColumn& column) {
  const data::Column view = {cells_of(column.first), column.second};
  converted_cells() += view.size();
  return view;
}

data::TypedCells lists_of(const ArrowLists& cells) {
  const data::TypedCells view = typed_cells(cells);
  converted_cells() += data::checked_size(view);
  return view;
}

std::vector<data::Column> columns_of(const std::vector<ArrowColumn>& columns) {
  std::vector<data::Column> views;
  views.reserve(columns.size());
  for (const ArrowColumn& column : columns) views.push_back(column_of(column));
  return views;
}

nb::bytes bytes_of(const std::string& text) { return nb::bytes(text.data(), text.size()); }

nb::tuple offsets_and_bytes(data::TextBuilder& text) {
  return nb::make_tuple(numpy_of([&] { return std::move(text.offsets); }), bytes_of(text.bytes));
}

void bind_reading(nb::module_& module) {
  module.def(
      "read_keys",
      [](const ArrowCells& cells, const MutableArray& keys) {
        data::read_keys(text_cells(cells), span_of<Key>({"read", "keys"}, keys));
        converted_cells() += keys.size();
      },
      ReleaseGil());
  module.def("converted_cells", [] { return converted_cells().load(); });
  module.def(
      "read_ids",
      [](const std::vector<ArrowColumn>& columns, const MutableArray& keys) {
        return data::read_ids(columns_of(columns), matrix_of<Key>({"read", "keys"}, keys));
      },
      ReleaseGil());
  module.def(
      "read_numbers",
      [](const std::vector<ArrowColumn>& columns, bool logarithm, double missing,
         const MutableArray& values) {
        if (values.dtype() == nb::dtype<double>()) {
          return data::read_numbers(columns_of(columns), logarithm, missing,
                                    matrix_of<double>({"read", "values"}, values));
        }
        data::read_numbers(columns_of(columns), logarithm, missing,
                           matrix_of<float>({"read", "values"}, values));
      },
      ReleaseGil());
  module.def(
      "read_labels",
      [](const ArrowColumn& column, const MutableArray& labels) {
        data::read_labels(column_of(column), span_of<double>({"read", "labels"}, labels));
      },
      ReleaseGil());
}

void bind_lists(nb::module_& module) {
  // Returns the offsets, the keys and the first cell with a rounded id.
  module.def("read_bags", [](const ArrowLists& cells, const CellRules& rules,
                             const std::string& separator, bool reads_brackets, bool may_be_empty) {
    data::Bags bags;
    const auto offsets = numpy_of([&] {
      bags = data::read_bags(lists_of(cells), {&rules, separator, reads_brackets}, may_be_empty);
      return std::move(bags.offsets);
    });
    return nb::make_tuple(offsets, numpy_of([&] { return std::move(bags.keys); }), bags.rounded);
  });
  module.def(
      "read_vectors",
      [](const ArrowLists& cells, const CellRules& rules, const std::string& separator,
         bool logarithm, const MutableArray& vectors) {
        data::read_vectors(lists_of(cells), {&rules, separator, true}, logarithm,
                           matrix_of<float>({"read", "vectors"}, vectors));
      },
      ReleaseGil());
  module.def("text_of_v1", [](const ArrowLists& cells) {
    data::TextBuilder text;
    {
      const nb::gil_scoped_release release;
      text = data::text_of_v1(typed_cells(cells));
    }
    return offsets_and_bytes(text);
  });
  module.def("split_cells",
             [](const ArrowCells& cells, const std::string& separator, bool reads_brackets) {
               data::Lists lists;
               const auto offsets = numpy_of([&] {
                 lists = data::split_cells(text_cells(cells), separator, reads_brackets);
                 return std::move(lists.offsets);
               });
               return nb::make_tuple(offsets, offsets_and_bytes(lists.items));
             });
}

void bind_json_lines(nb::module_& module) {
  // Returns the names and the broken lines.
  module.def("json_fields", [](const nb::bytes& lines, std::size_t max_names) {
    data::JsonFields fields = data::json_fields({lines.c_str(), lines.size()}, max_names);
    nb::list names;
    for (const std::string& name : fields.names) names.append(bytes_of(name));
    return nb::make_tuple(names, numpy_of([&] { return std::move(fields.broken_lines); }));
  });
  module.def("nonblank_lines", [](const nb::bytes& lines) {
    const std::string_view text(lines.c_str(), lines.size());
    return numpy_of([&] { return data::nonblank_lines(text); });
  });
  // Returns each row's line, the broken lines and the columns.
  module.def("read_json_lines",
             [](const nb::bytes& lines, const std::vector<nb::bytes>& wanted, bool is_typed) {
               const auto values = is_typed ? data::JsonValues::kTyped : data::JsonValues::kCells;
               std::vector<std::string> names;
               names.reserve(wanted.size());
               for (const nb::bytes& name : wanted) names.emplace_back(name.c_str(), name.size());
               const std::string_view text(lines.c_str(), lines.size());
               data::JsonRows rows;
               const auto row_lines = numpy_of([&] {
                 return std::move((rows = data::read_json_lines(text, names, values)).row_lines);
               });
               nb::list columns;
               for (data::TextBuilder& column : rows.columns)
                 columns.append(offsets_and_bytes(column));
               return nb::make_tuple(row_lines, rows.broken_lines, columns);
             });
}

void bind_profile(nb::module_& module) {
  using data::NumberRange;
  using PackedRange = std::array<double, 7>;
  nb::class_<NumberRange>(module, "NumberRange")
      .def(nb::init<>())
      .def("packed",
           [](const NumberRange& self) {
             return PackedRange{static_cast<double>(self.count),
                                self.min,
                                self.max,
                                self.first,
                                self.last,
                                self.ascends ? 1.0 : 0.0,
                                self.counts_up ? 1.0 : 0.0};
           })
      .def("append_packed",
           [](NumberRange& self, const PackedRange& next) {
             self.append({static_cast<std::size_t>(next[0]), next[1], next[2], next[3], next[4],
                          next[5] != 0, next[6] != 0});
           })
      .def_ro("count", &NumberRange::count)
      .def_ro("min", &NumberRange::min)
      .def_ro("max", &NumberRange::max)
      .def_ro("ascends", &NumberRange::ascends)
      .def_ro("counts_up", &NumberRange::counts_up);
  nb::class_<Profile>(module, "Profile")
      .def(nb::init<std::size_t>())
      .def("for_block", &Profile::for_block)
      .def("packed", [](const Profile& self) { return bytes_of(self.packed()); })
      .def_static("unpacked",
                  [](const nb::bytes& bytes) {
                    return Profile::unpacked({bytes.c_str(), bytes.size()});
                  })
      .def(
          "add", [](Profile& self, const ArrowColumn& column) { self.add(column_of(column)); },
          ReleaseGil())
      .def("merge", &Profile::merge)
      .def_ro("cells", &Profile::cells)
      .def_ro("marks", &Profile::marks)
      .def_ro("words", &Profile::words)
      .def_ro("fractions", &Profile::fractions)
      .def_ro("padded", &Profile::padded)
      .def_ro("rounded", &Profile::rounded)
      .def_rw("numbers", &Profile::numbers)
      .def_prop_ro("median", &Profile::median)
      .def_prop_ro("distinct", [](const Profile& self) { return self.sample.distinct(); })
      .def("examples", [](const Profile& self) {
        nb::list examples;
        for (const auto& example : self.sample.examples())
          examples.append(nb::make_tuple(bytes_of(example.first), example.second));
        return examples;
      });
}

}  // namespace

void bind_cells(nb::module_& module) {
  nb::enum_<Decimal>(module, "Decimal")
      .value("POINT", Decimal::kPoint)
      .value("COMMA", Decimal::kComma)
      .value("LIKELY_POINT", Decimal::kLikelyPoint)
      .value("UNKNOWN", Decimal::kUnknown);
  nb::class_<CellRules>(module, "CellRules")
      .def(nb::init<const std::vector<std::string>&, Decimal, bool>())
      .def_prop_ro("missing_key", &CellRules::missing_key);
  bind_reading(module);
  bind_lists(module);
  bind_json_lines(module);
  bind_profile(module);
}

}  // namespace keyrow::bindings
