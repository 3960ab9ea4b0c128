// The array to which a served model adds its counts of ids.
#pragma once

#include <cstdint>
#include <span>

#include "arrays.h"
#include "keyrow/serve/model.h"

namespace keyrow::bindings {

// `array` has two numbers for each column: its ids, and the unknown ones.
inline std::span<serve::IdCounts> id_counts_in(const MutableArray& array) {
  const auto numbers = span_of<std::uint64_t>({"predict", "counts"}, array);
  return {reinterpret_cast<serve::IdCounts*>(numbers.data()), numbers.size() / 2};
}

}  // namespace keyrow::bindings
