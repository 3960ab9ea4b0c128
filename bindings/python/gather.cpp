#include "keyrow/frontend/gather.h"

#include "arrays.h"
#include "module.h"

namespace keyrow::bindings {
namespace {

template <class Byte, class AnyArray>
MatrixView<Byte> bytes_of(Argument argument, const AnyArray& array) {
  check_layout(argument, Array(array), 2);
  const std::size_t item = array.itemsize();
  return {static_cast<Byte*>(array.data()), array.shape(0), array.shape(1) * item,
          static_cast<std::size_t>(array.stride(0)) * item};
}

template <class Real>
void sum_as(Device device, const Array& rows, const Array& index, const MutableArray& sums) {
  sum_by_index(device, matrix_of<const Real>({"gather", "the gradient"}, rows),
               ints({"gather", "index"}, index), matrix_of<Real>({"gather", "sums"}, sums));
}

}  // namespace

void bind_gather(nb::module_& module) {
  module.def(
      "gather",
      [](Device device, const Array& weight, const Array& index, const MutableArray& output) {
        gather(device, bytes_of<const char>({"gather", "weight"}, weight),
               ints({"gather", "index"}, index), bytes_of<char>({"gather", "output"}, output));
      },
      ReleaseGil());
  module.def(
      "sum_by_index",
      [](Device device, const Array& rows, const Array& index, const MutableArray& sums) {
        (rows.dtype() == nb::dtype<double>() ? sum_as<double> : sum_as<float>)(device, rows, index,
                                                                               sums);
      },
      ReleaseGil());
}

}  // namespace keyrow::bindings
