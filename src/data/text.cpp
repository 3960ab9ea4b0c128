#include "data/text.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/xxh64.h"
#include "keyrow/text.h"

namespace keyrow {

Key hash_key(std::string_view text) {
  text = data::trim(text);
  const std::optional<Key> integer = data::plain_integer(text);
  return integer ? *integer : static_cast<Key>(xxh64(text));
}

namespace data {

std::optional<Key> plain_integer(std::string_view text) {
  if (text.size() >= 8) {  // Hexadecimal ids are turned away without a branch for each digit.
    std::uint64_t start = 0;
    std::memcpy(&start, text.data(), sizeof start);
    if ((start & 0xc0c0c0c0c0c0c0c0) != 0) return std::nullopt;
  }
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

bool equals_any(std::string_view text, std::initializer_list<std::string_view> lower_case) {
  const auto lower = [](char c) {
    return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  };
  return std::ranges::any_of(
      lower_case, [&](std::string_view word) { return std::ranges::equal(text, word, {}, lower); });
}

bool is_missing(std::string_view text) {
  if (text.empty()) return true;
  if (text.size() > 4 || text[0] - 0U - '0' < 10) return false;
  return text == "NA" || text == "None" || text == "\\N" ||
         equals_any(text, {"null", "nan", "n/a", "#n/a", "<na>"});
}

}  // namespace data
}  // namespace keyrow
