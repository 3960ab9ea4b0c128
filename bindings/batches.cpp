// Split-binary files, generated batches and padding.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "base/buffer.h"
#include "data/padding.h"
#include "data/random_batches.h"
#include "data/split_binary.h"

namespace keyrow::bindings {
namespace {

using data::BinaryColumn;
using Bounds = std::vector<std::tuple<std::uint64_t, std::uint32_t, std::uint32_t>>;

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
Buffer<std::int64_t> join_lists(const std::vector<nb::list>& lists, std::size_t count) {
  Buffer<std::int64_t> values(count);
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
  return values;
}

}  // namespace

void bind_batches(nb::module_& module) {
  nb::class_<BinaryColumn>(module, "BinaryColumn")
      .def(nb::init<std::filesystem::path, std::string>());
  module.def(
      "read_batch",
      [](const std::vector<const BinaryColumn*>& columns, std::uint64_t first,
         const MutableArray& labels, const MutableArray& dense, const MutableArray& keys,
         const MutableArray& lengths, bool must_be_finite) {
        data::read_batch(
            columns, first,
            {span_of<float>({"read", "labels"}, labels), span_of<float>({"read", "numbers"}, dense),
             span_of<Key>({"read", "keys"}, keys),
             span_of<std::int32_t>({"read", "lengths"}, lengths), must_be_finite});
      },
      ReleaseGil());

  module.def(
      "random_batch", [](const Bounds& bounds, double skew, std::uint64_t seed, std::uint64_t rank,
                         std::uint64_t number, const MutableArray& lengths,
                         const MutableArray& dense, const MutableArray& labels) {
        data::RandomShape shape = {{}, skew, seed};
        for (const auto& [bound, shortest, longest] : bounds)
          shape.features.push_back({bound, shortest, longest});
        return numpy_of([&] {
          return data::random_batch(shape, rank, number,
                                    matrix_of<std::int32_t>({"generate", "lengths"}, lengths),
                                    matrix_of<float>({"generate", "numbers"}, dense),
                                    span_of<float>({"generate", "labels"}, labels));
        });
      });

  module.def("pad", [](const std::vector<nb::list>& lists, const std::vector<std::int64_t>& ends,
                       std::int64_t filler, bool on_the_left, const MutableArray& output) {
    const std::size_t count = ends.empty() ? 0 : ends.back();
    const Buffer<std::int64_t> values = join_lists(lists, count);
    const nb::gil_scoped_release release;
    data::pad({values.data(), count}, ends, filler, on_the_left,
              matrix_of<std::int64_t>({"pad", "the output"}, output));
  });
}

}  // namespace keyrow::bindings
