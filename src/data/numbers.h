// Numbers as people write them: with a decimal point or comma, digits in groups, a currency or a
// percent sign, and an accountant's minus. All functions expect the text trimmed.
#pragma once

#include <string_view>

#include "keyrow/data/column.h"

namespace keyrow::data {

// Gives NaN for what is no finite number, and infinity for an ambiguous one.
double read_number(std::string_view text, Decimal decimal);

// Whether the text is how people and programs say that there is no number: NA, null, - or ?.
bool is_missing_number(std::string_view text);

}  // namespace keyrow::data
