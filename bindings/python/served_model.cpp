// A served model, and Python's records and columns as its input.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>

#include "arrays.h"
#include "arrow_cells.h"
#include "id_counts.h"
#include "keyrow/serve/model.h"
#include "module.h"
#include "python_cells.h"

namespace keyrow::bindings {
namespace {

using serve::ModelVersion;

// Scores Python's objects with the version that has this id. It does not hold that version, so a
// refresh can release it.
struct ObjectScorer {
  std::string id;
  // Maps a field's name to its column's index, or to a larger number. It has a __missing__().
  nb::dict positions;
  nb::object plain;  // As for PythonCells.

  // Finds each column's value in an ordinary dict. Returns false unless all are there, once.
  bool gather(nb::handle record, std::span<nb::object> values) const {
    if (!PyDict_CheckExact(record.ptr())) return false;
    std::size_t found = 0;
    Py_ssize_t next = 0;
    for (PyObject *key = nullptr, *item = nullptr; PyDict_Next(record.ptr(), &next, &key, &item);) {
      nb::object name = nb::borrow(key);
      nb::object value = nb::borrow(item);
      PyObject* known = PyDict_GetItem(positions.ptr(), key);
      const auto column = known ? PyLong_AsSize_t(known)
                                : nb::cast<std::size_t>(positions.attr("__missing__")(name));
      if (column >= values.size()) continue;
      if (values[column].is_valid()) return false;
      values[column] = std::move(value);
      ++found;
    }
    return found == values.size();
  }

  // Gives nothing for what needs a closer look: another version, or what may not be one record.
  std::optional<float> try_record(const serve::Model& model, nb::handle record) const {
    const auto version = model.current();
    if (version->id() != id) return std::nullopt;
    PythonCells cells(plain);
    std::pmr::vector<nb::object> values(version->columns().size(), cells.memory());
    const auto is_scalar = [](const nb::object& value) {
      return PyUnicode_Check(value.ptr()) || PyLong_Check(value.ptr()) ||
             PyFloat_Check(value.ptr());
    };
    if (!gather(record, values) || std::ranges::none_of(values, is_scalar)) return std::nullopt;
    return score(*version, values, cells);
  }

  float row(const ModelVersion& version, const std::vector<nb::object>& values) const {
    PythonCells cells(plain);
    return score(version, values, cells);
  }

  static float score(const ModelVersion& version, std::span<const nb::object> values,
                     PythonCells& cells) {
    const std::span<serve::Cell> record = cells.allocate(values.size());
    for (std::size_t c = 0; c < values.size(); ++c)
      record[c] = cells.convert(values[c], version.columns().at(c), std::nullopt);
    const nb::gil_scoped_release release;
    return version.predict(record);
  }

  // `values_of(record, index)` lists the values of a record that gather() cannot read.
  void records(const ModelVersion& version, const nb::tuple& records, nb::handle values_of,
               const MutableArray& scores, const std::optional<MutableArray>& counts) const {
    const std::vector<serve::Column>& columns = version.columns();
    PythonCells cells(plain);
    const std::span<serve::Cell> matrix = cells.allocate(records.size() * columns.size());
    std::vector<nb::object> values(columns.size());
    for (std::size_t i = 0; i < records.size(); ++i) {
      if (!gather(records[i], values))
        values = nb::cast<std::vector<nb::object>>(values_of(records[i], i));
      for (std::size_t c = 0; c < columns.size(); ++c)
        matrix[i * columns.size() + c] =
            cells.convert(std::exchange(values.at(c), {}), columns[c], i);
    }
    const MatrixView<const serve::Cell> view = {matrix.data(), records.size(), columns.size()};
    const auto output = span_of<float>({"predict", "scores"}, scores);
    const auto totals = counts ? id_counts_in(*counts) : std::span<serve::IdCounts>();
    const nb::gil_scoped_release release;
    version.predict(view, output, totals);
  }

  // A column is a list of objects that nobody else holds, or ArrowLists.
  void columns(const ModelVersion& version, const std::vector<nb::object>& given,
               const MutableArray& scores, const std::optional<MutableArray>& counts) const {
    PythonCells cells(plain);
    std::vector<ArrowLists> arrays;
    std::vector<serve::ColumnCells> views;
    for (const nb::object& column : given) {
      if (!nb::isinstance<nb::list>(column)) {
        views.emplace_back(typed_cells(arrays.emplace_back(nb::cast<ArrowLists>(column))));
        continue;
      }
      const auto objects = nb::borrow<nb::list>(column);
      const serve::Column& wanted = version.columns().at(views.size());
      const std::span<serve::Cell> converted = cells.allocate(objects.size());
      for (std::size_t i = 0; i < converted.size(); ++i)
        converted[i] = cells.convert(objects[i], wanted, i);
      views.emplace_back(converted);
    }
    const auto output = span_of<float>({"predict", "scores"}, scores);
    const auto totals = counts ? id_counts_in(*counts) : std::span<serve::IdCounts>();
    const nb::gil_scoped_release release;
    version.predict(views, output, totals);
  }
};

void translate_input_error(const std::exception_ptr& error, void* /*payload*/) {
  try {
    std::rethrow_exception(error);
  } catch (const serve::InputError& refusal) {
    const auto decoded = [](const char* text) {
      return nb::steal(PyUnicode_DecodeUTF8(text, std::strlen(text), "backslashreplace"));
    };
    const nb::object type = nb::module_::import_("keyrow._base.errors").attr("InputError");
    const nb::object raised =
        type(decoded(refusal.what()), decoded(refusal.field()), refusal.record());
    PyErr_SetObject(type.ptr(), raised.ptr());
  }
}

}  // namespace

void bind_served_model(nb::module_& module) {
  using serve::ColumnKind;
  nb::register_exception_translator(translate_input_error);
  nb::enum_<ColumnKind>(module, "ColumnKind")
      .value("ID", ColumnKind::kId)
      .value("BAG", ColumnKind::kBag)
      .value("NUMBER", ColumnKind::kNumber)
      .value("NUMBERS", ColumnKind::kNumbers);
  nb::class_<ModelVersion>(module, "ModelVersion")
      .def_prop_ro("id", &ModelVersion::id)
      .def_prop_ro("output", &ModelVersion::output)
      .def_prop_ro("columns", [](const ModelVersion& self) {
        nb::list columns;
        for (const serve::Column& column : self.columns())
          columns.append(nb::make_tuple(column.name, column.kind, column.width));
        return columns;
      });
  nb::class_<serve::Model>(module, "ServedModel")
      .def(nb::init<const std::filesystem::path&, bool>(), ReleaseGil())
      .def("current", [](const serve::Model& self) { return self.current(); })
      .def(
          "refresh", [](serve::Model& self) { return self.refresh(); }, ReleaseGil());
  nb::class_<ObjectScorer>(module, "ObjectScorer")
      .def(nb::init<std::string, nb::dict, nb::object>())
      .def_ro("id", &ObjectScorer::id)
      .def("try_record", &ObjectScorer::try_record, nb::arg(), nb::arg().none())
      .def("row", &ObjectScorer::row)
      .def("records", &ObjectScorer::records, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def("columns", &ObjectScorer::columns, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace keyrow::bindings
