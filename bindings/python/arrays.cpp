#include "arrays.h"

#include <stdexcept>

#include "keyrow/device.h"

namespace keyrow::bindings {
namespace {

std::string message_about(Argument argument, const std::string& problem) {
  return std::string("[") + argument.operation + "] " + argument.name + " " + problem;
}

[[noreturn, gnu::cold]] void refuse(Argument argument, const std::string& problem) {
  throw std::invalid_argument(message_about(argument, problem));
}

}  // namespace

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
  throw nb::type_error(
      message_about(argument, "must be " + wanted + ", not " + dtype_name(dtype)).c_str());
}

void check_layout(Argument argument, const Array& array, std::size_t ndim) {
  if (array.ndim() != ndim)
    refuse(argument,
           "must be " + std::to_string(ndim) + "-D, not " + std::to_string(array.ndim()) + "-D");
  if (array.size() == 0) return;
  if (array.data() == nullptr) refuse(argument, "has no memory");
  if (array.device_type() == nb::device::cuda::value) {
    validate(Device{DeviceType::kCuda, array.device_id()});
  } else if (array.device_type() != nb::device::cpu::value &&
             array.device_type() != nb::device::cuda_host::value) {
    refuse(argument, "must be on the CPU or a CUDA GPU");
  }
  if ((array.shape(ndim - 1) > 1 && array.stride(ndim - 1) != 1) || array.stride(0) < 0) {
    refuse(argument, "must be contiguous");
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
