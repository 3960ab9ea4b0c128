// Small questions about the text of a cell. All but trim() expect it trimmed.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "keyrow/arrays.h"

namespace keyrow::data {

inline std::string_view trim(std::string_view text) {
  const auto is_space = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

// As hash_key() understands one.
std::optional<Key> plain_integer(std::string_view text);

// In any letter case.
bool equals_any(std::string_view text, std::initializer_list<std::string_view> lower_case);

// Empty, or one of the ways in which programs write a null.
bool is_missing(std::string_view text);

}  // namespace keyrow::data
