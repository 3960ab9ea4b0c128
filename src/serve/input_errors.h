// The words for what is wrong with a cell, for InputError.
#pragma once

#include <span>
#include <string>

#include "keyrow/serve/model.h"

namespace keyrow::serve {

// `numbers` are what the cell was read as.
std::string bad_number_problem(const Column& column, const Cell& cell,
                               std::span<const float> numbers);
std::string rounded_id_problem(const Cell& cell);

}  // namespace keyrow::serve
