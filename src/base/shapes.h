// Checks on the shapes of the caller's arrays.
#pragma once

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "base/error.h"
#include "keyrow/arrays.h"

namespace keyrow {

template <class T>
void check_shape(std::string_view operation, std::string_view name, const MatrixView<T>& matrix,
                 std::size_t rows, std::size_t columns) {
  if (matrix.rows != rows || matrix.columns != columns) {
    fail(operation, "the shape of ", name, " is [", matrix.rows, ", ", matrix.columns,
         "], and must be [", rows, ", ", columns, "]");
  }
  if (!std::is_const_v<T> && rows > 1 && matrix.stride < columns) {
    fail(operation, "the stride of ", name, ", ", matrix.stride, ", is less than its ", columns,
         " columns");
  }
}

}  // namespace keyrow
