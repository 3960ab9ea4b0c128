#include "python_cells.h"

#include <memory>
#include <string_view>

namespace keyrow::bindings {

namespace nb = nanobind;
using serve::Cell;

std::span<Cell> PythonCells::allocate(std::size_t count) {
  Cell* cells = std::pmr::polymorphic_allocator<Cell>(&memory_).allocate(count);
  std::uninitialized_default_construct_n(cells, count);
  return {cells, count};
}

Cell PythonCells::text(nb::handle value) {
  Py_ssize_t size = 0;
  const char* bytes = nullptr;
  if (PyBytes_Check(value.ptr())) {
    bytes = PyBytes_AS_STRING(value.ptr());
    size = PyBytes_GET_SIZE(value.ptr());
  } else {
    bytes = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  }
  if (bytes == nullptr) {
    PyErr_Clear();
    return text(nb::handle(reinterpret_cast<PyObject*>(&PyUnicode_Type))
                    .attr("encode")(value, "utf-8", "surrogatepass"));
  }
  owners_.push_back(nb::borrow(value));
  return std::string_view(bytes, size);
}

Cell PythonCells::integer(nb::handle value, Place place) {
  int overflows = 0;
  const long long number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflows);
  if (overflows == 0) return number;
  const nb::object digits = nb::steal(PyNumber_ToBase(value.ptr(), 10));
  if (digits.is_valid()) return text(digits);
  PyErr_Clear();
  throw serve::InputError(place.column.name, place.record, "the integer has too many digits");
}

Cell PythonCells::list(nb::handle value, Place place) {
  const nb::object copy = nb::steal(PySequence_Tuple(value.ptr()));  // A list might change.
  if (!copy.is_valid()) throw nb::python_error();
  const std::span<Cell> items = allocate(PyTuple_GET_SIZE(copy.ptr()));
  for (std::size_t i = 0; i < items.size(); ++i)
    items[i] = convert(PyTuple_GET_ITEM(copy.ptr(), i), place, true);
  return Cell::list(items);
}

std::optional<Cell> PythonCells::builtin(nb::handle value, Place place, bool is_item) {
  PyObject* object = value.ptr();
  if (PyUnicode_Check(object) || PyBytes_Check(object)) return text(value);
  if (object == Py_None) return Cell();
  if (PyBool_Check(object)) return Cell(object == Py_True);
  if (PyLong_Check(object)) return integer(value, place);
  if (PyFloat_Check(object)) return Cell(PyFloat_AS_DOUBLE(object));
  if (PyList_Check(object) || PyTuple_Check(object)) {
    if (is_item)
      throw serve::InputError(place.column.name, place.record, "a list cannot hold lists");
    return list(value, place);
  }
  if (std::string_view(Py_TYPE(object)->tp_name) == "numpy.float32")
    return Cell(static_cast<float>(PyFloat_AsDouble(object)));
  return std::nullopt;
}

Cell PythonCells::convert(nb::handle value, Place place, bool is_item) {
  if (const std::optional<Cell> cell = builtin(value, place, is_item)) return *cell;
  const bool is_number = place.column.kind == serve::ColumnKind::kNumber ||
                         place.column.kind == serve::ColumnKind::kNumbers;
  try {
    if (const auto cell = builtin(plain_(value, is_number), place, is_item)) return *cell;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  throw serve::InputError(place.column.name, place.record,
                          std::string("must be text, a number, a list of those or None, not ") +
                              Py_TYPE(value.ptr())->tp_name);
}

}  // namespace keyrow::bindings
