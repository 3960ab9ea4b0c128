#include "data/numbers.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

#include "data/text.h"

namespace keyrow::data {
namespace {

constexpr std::string_view kDigits = "0123456789";

double plain_number(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() && std::isfinite(value) ? value
                                                                                          : NAN;
}

// Takes the thousands separators out of a whole part such as 1,234,567. Returns false if it is not
// one.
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
  const std::string_view marks[] = {point == '.' ? "," : ".", " ", "'", "\u2019"};
  if (std::ranges::none_of(marks,
                           [&](std::string_view mark) { return ungroup(whole, mark, digits); })) {
    if (whole.find('.') != std::string_view::npos) return NAN;
    digits = whole;
  }
  if (at < text.size()) digits.append(".").append(text.substr(at + 1));
  return plain_number(digits);
}

double magnitude(std::string_view text, Decimal decimal) {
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

using Affixes = std::initializer_list<std::string_view>;

bool take_prefix(std::string_view& text, Affixes affixes) {
  const auto* found =
      std::ranges::find_if(affixes, [&](auto affix) { return text.starts_with(affix); });
  if (found != affixes.end()) text = trim(text.substr(found->size()));
  return found != affixes.end();
}

bool take_suffix(std::string_view& text, Affixes affixes) {
  const auto* found =
      std::ranges::find_if(affixes, [&](auto affix) { return text.ends_with(affix); });
  if (found != affixes.end()) text = trim(text.substr(0, text.size() - found->size()));
  return found != affixes.end();
}

// Full-width characters and wide spaces become their ASCII forms, and so does the minus sign.
std::string narrowed(std::string_view text) {
  std::string narrow;
  while (!text.empty()) {
    const auto byte = [&](std::size_t i) { return static_cast<unsigned char>(text[i]); };
    if (text.size() >= 3 && text.starts_with("\xef\xbc") && byte(2) > 0x80 && byte(2) < 0xc0) {
      narrow += static_cast<char>(byte(2) - 0x60);
      text.remove_prefix(3);
    } else if (take_prefix(text, {"\u00a0", "\u202f", "\u3000"})) {
      narrow += ' ';
    } else if (take_prefix(text, {"\u2212"})) {
      narrow += '-';
    } else {
      narrow += text[0];
      text.remove_prefix(1);
    }
  }
  return narrow;
}

double decorated_number(std::string_view text, Decimal decimal) {
  const Affixes currencies = {"$", "US$", "R$",  "€", "£",  "¥", "￥",
                              "₹", "₩",   "₽", "₺", "元", "円"};
  const bool in_brackets = text.starts_with('(') && text.ends_with(')');
  if (in_brackets) text = trim(text.substr(1, text.size() - 2));
  bool is_negative = in_brackets || take_prefix(text, {"-"});
  if (!is_negative) take_prefix(text, {"+"});
  const bool is_money = take_prefix(text, currencies) || take_suffix(text, currencies);
  is_negative = is_negative || (is_money && take_prefix(text, {"-"})) || take_suffix(text, {"-"});
  const bool is_percent = !is_money && take_suffix(text, {"%"});
  return (is_negative ? -1 : 1) * magnitude(text, decimal) / (is_percent ? 100 : 1);
}

}  // namespace

double read_number(std::string_view text, Decimal decimal) {
  if (text.size() <= 15) {
    std::uint64_t value = 0;
    std::size_t i = 0;
    for (; i < text.size() && is_digit(text[i]); ++i) value = 10 * value + (text[i] - '0');
    if (i > 0 && i == text.size()) return static_cast<double>(value);
  }
  bool is_word = false;  // Without a branch, which would be guessed wrong for hexadecimal ids.
  for (const char c : text) is_word |= static_cast<unsigned char>(c - 'a') < 26 && c != 'e';
  if (is_word) return NAN;
  if (decimal == Decimal::kPoint || decimal == Decimal::kLikelyPoint) {
    if (const double value = plain_number(text); !std::isnan(value)) return value;
  }
  const bool is_ascii = std::ranges::none_of(text, [](char c) { return (c & 0x80) != 0; });
  return is_ascii ? decorated_number(text, decimal)
                  : decorated_number(trim(narrowed(text)), decimal);
}

bool is_missing_number(std::string_view text) {
  if (text.empty()) return true;
  if (text.size() > 9 || is_digit(text[0])) return false;
  return text.find_first_not_of("-?._*") == std::string_view::npos ||
         equals_any(text,
                    {"na",   "n/a",     "n.a.",    "#n/a",      "#na",    "<na>",   "nan",
                     "-nan", "nat",     "null",    "(null)",    "<null>", "none",   "nil",
                     "\\n",  "missing", "unknown", "undefined", "\u2013", "\u2014", "\u2212"});
}

}  // namespace keyrow::data
