#include "tensors.h"

#include <array>
#include <utility>
#include <vector>

namespace keyrow::bindings {
namespace {

template <class... Types>
constexpr auto types_of() {
  return std::array{std::pair(dtype_of<Types>(), nb::dtype<Types>())...};
}

constexpr auto kTensorTypes = types_of<float, double, std::uint8_t, std::int32_t, std::int64_t>();

}  // namespace

Tensors tensors_of(const HostArrays& arrays) {
  Tensors tensors;
  for (const auto& [name, array] : arrays) {
    for (const auto& [ours, theirs] : kTensorTypes) {
      if (array.dtype() != theirs) continue;
      tensors[name] = {ours,
                       {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                       {static_cast<const std::byte*>(array.data()), array.nbytes()}};
    }
    if (!tensors.contains(name))
      wrong_dtype({"export", "a tensor"}, array.dtype(), "float32, float64, uint8, int32 or int64");
  }
  return tensors;
}

nb::dict arrays_of(const Tensors& tensors) {
  static constexpr std::int64_t kNothing = 0;  // NumPy needs an address, also for no values.
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) {
    const std::vector<std::size_t> shape(tensor.shape.begin(), tensor.shape.end());
    const void* data =
        tensor.bytes.empty() ? static_cast<const void*>(&kNothing) : tensor.bytes.data();
    for (const auto& [ours, theirs] : kTensorTypes) {
      if (tensor.dtype != ours) continue;
      arrays[name.c_str()] = nb::ndarray<nb::numpy, nb::ro>(
          data, shape.size(), shape.data(), capsule_of(std::make_unique<Tensor>(tensor)), nullptr,
          theirs);
    }
  }
  return arrays;
}

}  // namespace keyrow::bindings
