// Small questions about the text of a cell. All but trim() expect it trimmed.
#pragma once

#include <charconv>
#include <initializer_list>
#include <string>
#include <string_view>

namespace keyrow::data {

inline bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
inline bool is_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }

inline std::string_view trim(std::string_view text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

// The shortest text that reads back as this number.
template <class Number>
std::string text_of(Number value) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof text, value).ptr};
}

// Whether `text` is one of these words, in any letter case.
bool equals_any(std::string_view text, std::initializer_list<std::string_view> lower_case);

// `text` starts with a quote, as a string of JSON or Python does. Appends what the string stands
// for, and returns its length with both quotes, or 0 if it is not closed.
std::size_t append_quoted(std::string_view text, std::string& out);

}  // namespace keyrow::data
