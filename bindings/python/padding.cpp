// Python's lists of tokens to a padded matrix.
#include "keyrow/data/padding.h"

#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "keyrow/frontend/memory.h"
#include "module.h"

namespace keyrow::bindings {
namespace {

// An int of one digit is read in place, since a call for each would take most of the time.
std::int64_t int64_of(PyObject* item) {
  if (PyLong_CheckExact(item)) {
    auto* number = reinterpret_cast<PyLongObject*>(item);
#if PY_VERSION_HEX >= 0x030c0000
    if (PyUnstable_Long_IsCompact(number) != 0) return PyUnstable_Long_CompactValue(number);
#else
    const Py_ssize_t sign = Py_SIZE(item);
    if (sign >= -1 && sign <= 1) return sign == 0 ? 0 : sign * number->ob_digit[0];
#endif
  }
  // Anything but an int may run Python code, which could take it out of its list.
  const nb::object held = nb::borrow(item);
  const std::int64_t value = PyLong_AsLongLong(item);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

// The items of some lists, end to end.
void join_lists(const std::vector<nb::list>& lists, std::span<std::int64_t> values) {
  const std::size_t count = values.size();
  std::size_t done = 0;
  for (const nb::list& list : lists) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list.ptr()); ++i, ++done) {
      if (done == count) throw nb::value_error("[pad] a list has grown meanwhile");
      if (i + 32 < PyList_GET_SIZE(list.ptr()))
        __builtin_prefetch(PyList_GET_ITEM(list.ptr(), i + 32));
      values[done] = int64_of(PyList_GET_ITEM(list.ptr(), i));
    }
  }
  if (done != count) throw nb::value_error("[pad] a list has shrunk meanwhile");
}

}  // namespace

void bind_padding(nb::module_& module) {
  module.def("pad", [](const std::vector<nb::list>& lists, const std::vector<std::int64_t>& ends,
                       std::int64_t filler, bool on_the_left, const MutableArray& output) {
    const std::size_t count = ends.empty() ? 0 : ends.back();
    const Block memory(count, sizeof(std::int64_t));
    const std::span values(static_cast<std::int64_t*>(memory.data()), count);
    join_lists(lists, values);
    const nb::gil_scoped_release release;
    data::pad(values, ends, filler, on_the_left,
              matrix_of<std::int64_t>({"pad", "the output"}, output));
  });
}

}  // namespace keyrow::bindings
