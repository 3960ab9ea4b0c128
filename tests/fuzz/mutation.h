// Seeded edits of a JSON text, for the quick fuzzing in the C++ tests.
#pragma once

#include <algorithm>
#include <array>
#include <random>
#include <string>

namespace keyrow::fuzz {

// Puts one or two awkward words anywhere, or in place of a member's value.
inline std::string mutated(std::string text, std::mt19937_64& random) {
  const std::array words = {"0",
                            "1",
                            "-1",
                            "9",
                            "1e99",
                            "4611686018427387904",
                            "18446744073709551615",
                            "null",
                            "true",
                            "\"",
                            "[",
                            "]",
                            "{}",
                            ",",
                            "\\ud800",
                            "\xff",
                            "../",
                            "\"removed\"",
                            "\"int4\""};
  for (std::size_t edits = 1 + random() % 2; edits > 0; --edits) {
    std::size_t at = random() % text.size();
    if (random() % 2 == 0) at = std::min(text.find(": ", at), text.size() - 2) + 2;
    text.replace(at, random() % 2 == 0 ? text.find_first_of(",}", at) - at : random() % 3,
                 words[random() % words.size()]);
  }
  return text;
}

}  // namespace keyrow::fuzz
