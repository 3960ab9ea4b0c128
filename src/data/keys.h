// From the text of an id to its key. All functions expect the text trimmed.
#pragma once

#include <optional>
#include <string_view>

#include "keyrow/data/column.h"

namespace keyrow::data {

// hash_key(), and whether the text shows rounding.
Id read_id(std::string_view text);

// The same, if that rule takes the text for an integer.
std::optional<Id> read_integer(std::string_view text);

// An integer that is written without an exponent, such as 5 or 5.0.
std::optional<Key> plain_integer(std::string_view text);

}  // namespace keyrow::data
