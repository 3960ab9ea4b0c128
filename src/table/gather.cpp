#include "keyrow/frontend/gather.h"

#include "base/shapes.h"
#include "table/device.h"

namespace keyrow {
namespace {

template <class T>
void check_packed(const MatrixView<T>& matrix, std::size_t rows, std::size_t columns) {
  check_shape("gather", "the output", matrix, rows, columns);
  if (rows > 1 && columns > 0 && matrix.stride != columns) fail("gather", "the output has gaps");
}

}  // namespace

void gather(Device device, MatrixView<const char> matrix, IntView index, MatrixView<char> output) {
  check_packed(output, index.size(), matrix.columns);
  backend_of(device).gather(matrix, index, output);
}

template <class Real>
void sum_by_index(Device device, MatrixView<const Real> rows, IntView index,
                  MatrixView<Real> sums) {
  check_shape("gather", "the gradient", rows, index.size(), sums.columns);
  check_packed(sums, sums.rows, sums.columns);
  backend_of(device).sum_by_index(rows, index, sums);
}

template void sum_by_index(Device, MatrixView<const float>, IntView, MatrixView<float>);
template void sum_by_index(Device, MatrixView<const double>, IntView, MatrixView<double>);

}  // namespace keyrow
