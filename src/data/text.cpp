#include "data/text.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>

#include "base/utf8.h"

namespace keyrow::data {
namespace {

// The value of the \uXXXX that `text` starts with.
std::optional<std::uint32_t> code_unit(std::string_view text) {
  if (text.size() < 6 || !text.starts_with("\\u")) return std::nullopt;
  std::uint32_t unit = 0;
  const char* end = text.data() + 6;
  if (std::from_chars(text.data() + 2, end, unit, 16).ptr != end) return std::nullopt;
  return unit;
}

// `text` starts with a backslash and one more character. Returns the escape's length.
std::size_t append_escape(std::string_view text, std::string& out) {
  if (const std::optional<std::uint32_t> unit = code_unit(text)) {
    const std::uint32_t low = code_unit(text.substr(6)).value_or(0);
    const bool is_pair = *unit >> 10 == 0x36 && low >> 10 == 0x37;
    append_utf8(is_pair ? 0x10000 + ((*unit & 0x3ff) << 10) + (low & 0x3ff) : *unit, out);
    return is_pair ? 12 : 6;
  }
  const std::size_t control = std::string_view("bfnrt").find(text[1]);
  out += control == std::string_view::npos ? text[1] : "\b\f\n\r\t"[control];
  return 2;
}

}  // namespace

bool equals_any(std::string_view text, std::initializer_list<std::string_view> lower_case) {
  const auto lower = [](char c) { return is_letter(c) ? static_cast<char>(c | 0x20) : c; };
  return std::ranges::any_of(
      lower_case, [&](std::string_view word) { return std::ranges::equal(text, word, {}, lower); });
}

std::size_t append_quoted(std::string_view text, std::string& out) {
  for (std::size_t at = 1;;) {
    const std::size_t start = at;
    while (at < text.size() && text[at] != text[0] && text[at] != '\\') ++at;
    out += text.substr(start, at - start);
    if (at < text.size() && text[at] == text[0]) return at + 1;
    if (at + 1 >= text.size()) return 0;
    at += append_escape(text.substr(at), out);
  }
}

}  // namespace keyrow::data
