// The header of a safetensors file: 8 bytes of length, and that much JSON.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "keyrow/tensor.h"

namespace keyrow::checkpoint {

// Names are those of safetensors. An unknown one throws Malformed.
DType dtype_named(std::string_view name);
std::string_view dtype_name(DType dtype);
std::uint64_t dtype_bytes(DType dtype);

struct TensorInfo {
  std::string name;
  std::string dtype;  // As safetensors spells it, such as "F32".
  std::vector<std::uint64_t> shape;
  std::uint64_t offset = 0;  // In the file.

  // Throws Malformed if the dtype is unknown or the size overflows.
  std::uint64_t bytes() const;
};

// For tensors that follow it in this order.
std::string write_header(const std::vector<TensorInfo>& tensors);

// From a file's first 8 bytes, those included. Throws Malformed if the file cannot hold it.
std::size_t header_bytes(std::string_view start, std::uint64_t file_bytes);

// The tensors in the order of their data, which must fill the rest of the file exactly.
std::vector<TensorInfo> parse_header(std::string_view header, std::uint64_t file_bytes);

}  // namespace keyrow::checkpoint
