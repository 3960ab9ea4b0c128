#include "cpu/gather.h"

#include "arrays.h"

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
void sum_as(const Array& rows, const Array& index, const MutableArray& sums) {
  cpu::sum_by_index(matrix_of<const Real>({"gather", "the gradient"}, rows),
                    ints({"gather", "index"}, index), matrix_of<Real>({"gather", "sums"}, sums));
}

}  // namespace

void bind_gather(nb::module_& module) {
  module.def(
      "gather",
      [](const Array& weight, const Array& index, const MutableArray& output) {
        cpu::gather(bytes_of<const char>({"gather", "weight"}, weight),
                    ints({"gather", "index"}, index), bytes_of<char>({"gather", "output"}, output));
      },
      ReleaseGil());
  module.def(
      "sum_by_index",
      [](const Array& rows, const Array& index, const MutableArray& sums) {
        (rows.dtype() == nb::dtype<double>() ? sum_as<double> : sum_as<float>)(rows, index, sums);
      },
      ReleaseGil());
}

}  // namespace keyrow::bindings
