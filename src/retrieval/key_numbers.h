// Numbers the distinct keys of a list in ascending order.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "keyrow/arrays.h"

namespace keyrow::retrieval {

struct KeyNumbers {
  std::vector<Key> distinct;           // Ascending.
  std::vector<std::uint32_t> numbers;  // For each key of the list, its place among them.
};

KeyNumbers number_keys(std::span<const Key> keys);

}  // namespace keyrow::retrieval
