// Numbers as people write them: with a decimal point or comma, digits in groups, a currency or a
// percent sign, and an accountant's minus. All functions expect the text trimmed.
#pragma once

#include <cstdint>
#include <string_view>

namespace keyrow::data {

// What a file is known to use.
enum class Decimal : std::uint8_t {
  kPoint,
  kComma,
  kLikelyPoint,  // 1.234 is a fraction, 1,5 is too, and 1,234 is ambiguous.
  kUnknown,      // 1.234 is ambiguous as well.
};

// Gives NaN for what is no finite number, and infinity for an ambiguous one.
double read_number(std::string_view text, Decimal decimal);

// Whether the text is how people and programs say that there is no number: NA, null, - or ?.
bool is_missing_number(std::string_view text);

}  // namespace keyrow::data
