// The one rule that turns text into a key.
#pragma once

#include <string_view>

#include "keyrow/arrays.h"

namespace keyrow {

// After ASCII white space is trimmed, a decimal integer that fits int64 and has no plus sign or
// leading zero is that integer, also when written "5.0", "1.2345601E7" or "1e+05". "\N" is the
// empty text. Any other text, such as the hexadecimal "13649e7", is its XXH64 with seed 0.
Key hash_key(std::string_view text);

}  // namespace keyrow
