// From Python's arrays to the engine's views. Nothing is converted or copied: an array of another
// type or layout is refused, since a write to a converted copy would be lost.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>

#include "keyrow/arrays.h"

namespace keyrow::bindings {

namespace nb = nanobind;

using Array = nb::ndarray<nb::ro>;
using MutableArray = nb::ndarray<>;
using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

// Names an argument in errors.
struct Argument {
  const char* operation;
  const char* name;
};

std::string dtype_name(nb::dlpack::dtype dtype);
[[noreturn]] void wrong_dtype(Argument argument, nb::dlpack::dtype dtype,
                              const std::string& wanted);

// Checks that the array is on the CPU or on a GPU that is in use, has `ndim` dimensions and is
// contiguous in the last.
void check_layout(Argument argument, const Array& array, std::size_t ndim);

IntView ints(Argument argument, const Array& array);

// T is const for an Array and not for a MutableArray.
template <class T, class AnyArray>
T* typed_data(Argument argument, const AnyArray& array, std::size_t ndim) {
  const nb::dlpack::dtype wanted = nb::dtype<std::remove_const_t<T>>();
  if (array.dtype() != wanted) wrong_dtype(argument, array.dtype(), dtype_name(wanted));
  check_layout(argument, Array(array), ndim);
  return static_cast<T*>(array.data());
}

template <class T, class AnyArray>
std::span<T> span_of(Argument argument, const AnyArray& array) {
  return {typed_data<T>(argument, array, 1), array.size()};
}

template <class T, class AnyArray>
MatrixView<T> matrix_of(Argument argument, const AnyArray& array) {
  T* data = typed_data<T>(argument, array, 2);
  return {data, array.shape(0), array.shape(1), static_cast<std::size_t>(array.stride(0))};
}

// Hands an object to Python, which deletes it with the last array that names the capsule as owner.
template <class T>
nb::capsule capsule_of(std::unique_ptr<T> object) {
  nb::capsule owner(object.get(), [](void* held) noexcept { delete static_cast<T*>(held); });
  std::ignore = object.release();
  return owner;
}

// Calls `make`, without the GIL, and hands the vector that it returns to NumPy.
template <class Make>
auto numpy_of(const Make& make) {
  auto values = std::make_unique<decltype(make())>();
  {
    const nb::gil_scoped_release release;
    *values = make();
  }
  const std::span view = *values;
  using T = typename decltype(view)::value_type;
  return nb::ndarray<nb::numpy, T>(view.data(), {view.size()}, capsule_of(std::move(values)));
}

}  // namespace keyrow::bindings
