// Numbers as people write them: with a decimal point or comma, and perhaps with digits in groups.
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

// Gives NaN for what is no finite number, and infinity for an ambiguous one. `text` is trimmed.
double read_number(std::string_view text, Decimal decimal);

}  // namespace keyrow::data
