// Dense tensors, such as the weights of the layers above the tables, as a checkpoint holds them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace keyrow {

enum class DType : std::uint8_t {
  kBool,
  kUInt8,
  kInt8,
  kFloat8E4M3,
  kFloat8E5M2,
  kUInt16,
  kInt16,
  kFloat16,
  kBFloat16,
  kUInt32,
  kInt32,
  kFloat32,
  kUInt64,
  kInt64,
  kFloat64,
};

// For bool, float, double and the fixed-width integers. The other dtypes are handled as bytes.
template <class T>
constexpr DType dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8);
  using enum DType;
  if (std::is_same_v<T, bool>) return kBool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? kFloat32 : kFloat64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? kInt8 : kUInt8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? kInt16 : kUInt16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? kInt32 : kUInt32;
  return std::is_signed_v<T> ? kInt64 : kUInt64;
}

// A view of a row-major array in host memory. One that Keyrow returns has an owner, and its memory
// lives as long as any copy of it.
struct Tensor {
  DType dtype = DType::kFloat32;
  std::vector<std::uint64_t> shape;  // Empty for a scalar.
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner = nullptr;

  // Throws std::invalid_argument unless T is its dtype. Nothing is converted.
  template <class T>
  std::span<const T> values() const {
    if (dtype != dtype_of<T>()) throw std::invalid_argument("[tensor] it has another dtype");
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
};

// A view of a vector, array or span, which must outlive it.
template <std::ranges::borrowed_range Range>
Tensor tensor_of(Range&& values, std::vector<std::uint64_t> shape) {
  return {dtype_of<std::ranges::range_value_t<Range>>(), std::move(shape),
          std::as_bytes(std::span(values))};
}

// By name, in UTF-8. In Python, these are the names of the model's state_dict.
using Tensors = std::map<std::string, Tensor>;

}  // namespace keyrow
