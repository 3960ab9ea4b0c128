// The elements of saved rows, in any row type.
#pragma once

#include <cstddef>

#include "backend/backend.h"

namespace keyrow::checkpoint {

float element_at(const std::byte* elements, std::size_t i, RowType dtype);

// Rounds to nearest.
void convert(const std::byte* from, RowType from_type, std::byte* to, RowType to_type,
             std::size_t count);

}  // namespace keyrow::checkpoint
