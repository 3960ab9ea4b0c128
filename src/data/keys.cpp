#include "data/keys.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

#include "base/xxh64.h"
#include "data/short_cells.h"
#include "data/text.h"
#include "keyrow/text.h"

namespace keyrow {

Key hash_key(std::string_view text) { return data::read_id(data::trim(text)).key; }

namespace data {
namespace {

constexpr double kExactDoubles = 0x1p53;

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits(text.begin(), std::ranges::find_if_not(text, is_digit));
  text.remove_prefix(digits.size());
  return digits;
}

bool take_any(std::string_view& text, std::string_view characters) {
  const bool found = !text.empty() && characters.find(text[0]) != std::string_view::npos;
  text.remove_prefix(found ? 1 : 0);
  return found;
}

// A whole number with an exponent. Without a point or a plus sign it could be a hexadecimal id.
std::optional<Id> scientific_integer(std::string_view text) {
  std::string_view rest = text;
  const bool is_negative = take_any(rest, "-");
  const std::string_view whole = take_digits(rest);
  const bool has_point = take_any(rest, ".");
  const std::string_view fraction = take_digits(rest);
  const bool is_capital = rest.starts_with('E');
  if (whole.empty() || (whole[0] == '0' && whole.size() > 1) || !take_any(rest, "eE")) return {};
  const bool has_plus = take_any(rest, "+");
  const std::string_view power = take_digits(rest);
  if (!rest.empty() || power.empty() || power.size() > 3 || !(has_point || has_plus)) return {};

  std::size_t exponent = 0;
  std::from_chars(power.data(), power.data() + power.size(), exponent);
  if (fraction.find_first_not_of('0', exponent) != std::string_view::npos) return {};
  std::string digits = std::string(is_negative ? "-" : "").append(whole).append(fraction);
  digits.resize(digits.size() - fraction.size() + exponent, '0');
  Key value = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc())
    return Id{static_cast<Key>(xxh64(text)), true};

  // Java leaves out nothing but zeros, as in 1.23456E7, and so does R where that is shorter, as in
  // 1.25e+08. Spreadsheets and printf cut digits off: 4.00000E+11, 1.23E+08, 1.23457e+06, 4E+11.
  const double size = std::abs(static_cast<double>(value));
  const bool is_padded = fraction.size() > 1 && fraction.ends_with('0');
  const bool is_cut = has_plus && (fraction.size() > (is_capital ? 1 : 3) || size >= 1e11);
  return Id{value, size >= kExactDoubles || (fraction.size() < exponent && (is_padded || is_cut))};
}

}  // namespace

std::optional<Key> plain_integer(std::string_view text) {
  Key value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc()) return std::nullopt;
  const std::size_t length = end - text.data();
  const std::size_t first_digit = text[0] == '-' ? 1 : 0;
  if (text[first_digit] == '0' && length > first_digit + 1) return std::nullopt;
  const std::string_view rest = text.substr(length);
  const bool zero_fraction =
      rest.starts_with(".0") && rest.find_first_not_of('0', 2) == std::string_view::npos;
  return rest.empty() || zero_fraction ? std::optional(value) : std::nullopt;
}

std::optional<Id> read_integer(std::string_view text) {
  if (starts_like_a_word(text)) return std::nullopt;
  const std::optional<Key> value = plain_integer(text);
  if (!value) return scientific_integer(text);
  if (text.size() < 18 || !text.ends_with(".0")) return Id{*value};
  const auto real = static_cast<double>(*value);
  return Id{*value,
            std::abs(real) >= kExactDoubles && real < 0x1p63 && static_cast<Key>(real) == *value};
}

Id read_id(std::string_view text) {
  if (const std::optional<Id> integer = read_integer(text)) return *integer;
  return {static_cast<Key>(xxh64(text == "\\N" ? "" : text))};
}

}  // namespace data
}  // namespace keyrow
