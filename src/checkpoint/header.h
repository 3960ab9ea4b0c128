// The header of a safetensors file: 8 bytes of length, and that much JSON.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "keyrow/frontend/checkpoint_steps.h"
#include "keyrow/tensor.h"

namespace keyrow::checkpoint {

// Names are those of safetensors. An unknown one throws Malformed.
DType dtype_named(std::string_view name);
std::string_view dtype_name(DType dtype);
std::uint64_t dtype_bytes(DType dtype);

// The header of a file that has these tensors in this order.
std::string write_header(const std::vector<TensorInfo>& tensors);

// The header's size, length field included, from a file's first 8 bytes. Throws Malformed if the
// file is too short for it.
std::size_t header_bytes(std::string_view start, std::uint64_t file_bytes);

// The tensors in the order of their data, which must fill the rest of the file exactly.
std::vector<TensorInfo> parse_header(std::string_view header, std::uint64_t file_bytes);

}  // namespace keyrow::checkpoint
