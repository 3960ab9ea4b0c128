#include "arrays.h"

#include "base/error.h"
#include "keyrow/device.h"

namespace keyrow::bindings {

std::string dtype_name(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  const std::string bits = std::to_string(dtype.bits);
  switch (static_cast<Code>(dtype.code)) {
    case Code::Int:
      return "int" + bits;
    case Code::UInt:
      return "uint" + bits;
    case Code::Bfloat:
      return "bfloat" + bits;
    case Code::Complex:
      return "complex" + bits;
    case Code::Bool:
      return "bool";
    default:
      return "float" + bits;
  }
}

void wrong_dtype(Argument argument, nb::dlpack::dtype dtype, const std::string& wanted) {
  const std::string message = std::string("[") + argument.operation + "] " + argument.name +
                              " must be " + wanted + ", not " + dtype_name(dtype);
  throw nb::type_error(message.c_str());
}

void check_layout(Argument argument, const Array& array, std::size_t ndim) {
  const auto [operation, name] = argument;
  if (array.ndim() != ndim)
    fail(operation, name, " must be ", ndim, "-D, not ", array.ndim(), "-D");
  if (array.size() == 0) return;
  if (array.data() == nullptr) fail(operation, name, " has no memory");
  if (array.device_type() == nb::device::cuda::value) {
    validate(Device{DeviceType::kCuda, array.device_id()});
  } else if (array.device_type() != nb::device::cpu::value &&
             array.device_type() != nb::device::cuda_host::value) {
    fail(operation, name, " must be on the CPU or a CUDA GPU");
  }
  if ((array.shape(ndim - 1) > 1 && array.stride(ndim - 1) != 1) || array.stride(0) < 0) {
    fail(operation, name, " must be contiguous");
  }
}

IntView ints(Argument argument, const Array& array) {
  if (array.dtype() == nb::dtype<std::int32_t>()) {
    return span_of<const std::int32_t>(argument, array);
  }
  if (array.dtype() != nb::dtype<std::int64_t>()) {
    wrong_dtype(argument, array.dtype(), "int32 or int64");
  }
  return span_of<const std::int64_t>(argument, array);
}

}  // namespace keyrow::bindings
