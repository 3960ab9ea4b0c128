// Encodes code points as UTF-8.
#pragma once

#include <string>

namespace keyrow {

// The number of bytes after the first.
constexpr int continuation_bytes(char32_t code) {
  return code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
}

inline void append_utf8(char32_t code, std::string& out) {
  const int more = continuation_bytes(code);
  out += static_cast<char>((more == 0 ? 0 : 0xff80 >> more) | code >> (6 * more));
  for (int i = more - 1; i >= 0; --i) out += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f));
}

}  // namespace keyrow
