#include "data/numbers.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

namespace keyrow::data {
namespace {

constexpr std::string_view kDigits = "0123456789";

double plain_number(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() && std::isfinite(value) ? value
                                                                                          : NAN;
}

// Takes the marks out of a whole part such as 1,234,567. Returns false if it is not one.
bool ungroup(std::string_view whole, std::string_view mark, std::string& digits) {
  std::size_t size = std::min(whole.find_first_not_of(kDigits), whole.size());
  if (size < 1 || size > 3 || size == whole.size() || whole[0] == '0') return false;
  digits = whole.substr(0, size);
  for (whole.remove_prefix(size); !whole.empty(); whole.remove_prefix(mark.size() + 3)) {
    if (!whole.starts_with(mark) || whole.size() < mark.size() + 3) return false;
    digits += whole.substr(mark.size(), 3);
  }
  return digits.find_first_not_of(kDigits) == std::string::npos;
}

double number_with(std::string_view text, char point) {
  const std::size_t at = std::min(text.find(point), text.size());
  const std::string_view whole = text.substr(0, at);
  if (point == '.' && whole.find_first_not_of("0123456789eE+-") == std::string_view::npos)
    return plain_number(text);
  std::string digits;
  const std::string_view marks[] = {
      point == '.' ? "," : ".", " ", "'", "\u00a0", "\u202f", "\u2019"};
  if (std::ranges::none_of(marks,
                           [&](std::string_view mark) { return ungroup(whole, mark, digits); })) {
    if (whole.find('.') != std::string_view::npos) return NAN;
    digits = whole;
  }
  if (at < text.size()) digits.append(".").append(text.substr(at + 1));
  return plain_number(digits);
}

double magnitude(std::string_view text, Decimal decimal) {
  if (text.size() <= 15) {
    std::uint64_t value = 0;
    std::size_t i = 0;
    for (; i < text.size() && text[i] - 0U - '0' < 10; ++i) value = 10 * value + (text[i] - '0');
    if (i > 0 && i == text.size()) return static_cast<double>(value);
  }
  if (text.starts_with('-')) return NAN;
  if (decimal == Decimal::kComma) return number_with(text, ',');
  const double by_point = number_with(text, '.');
  const bool has_comma = text.find(',') != std::string_view::npos;
  if (decimal == Decimal::kPoint ||
      (decimal == Decimal::kLikelyPoint && !has_comma && !std::isnan(by_point))) {
    return by_point;
  }
  const double by_comma = number_with(text, ',');
  if (std::isnan(by_point)) return by_comma;
  return std::isnan(by_comma) || by_comma == by_point ? by_point : INFINITY;
}

}  // namespace

double read_number(std::string_view text, Decimal decimal) {
  for (const std::string_view minus : {"-", "\u2212"}) {
    if (text.starts_with(minus)) return -magnitude(text.substr(minus.size()), decimal);
  }
  return magnitude(text.substr(text.starts_with('+') ? 1 : 0), decimal);
}

}  // namespace keyrow::data
