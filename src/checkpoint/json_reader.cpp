#include "checkpoint/json_reader.h"

#include <charconv>
#include <cstdint>

#include "base/utf8.h"
#include "checkpoint/json.h"

namespace keyrow::checkpoint {

void JsonReader::refuse(const char* what) const {
  throw Malformed(std::string("the JSON has ") + what + " at byte " + std::to_string(at_));
}

void JsonReader::expect_end() {
  peek();
  if (at_ != text_.size()) refuse("more after the end");
}

bool JsonReader::take_adjacent(char c) {
  const bool found = at_ < text_.size() && text_[at_] == c;
  at_ += found ? 1 : 0;
  return found;
}

unsigned char JsonReader::next() {
  if (at_ == text_.size()) refuse("an early end");
  return text_[at_++];
}

void JsonReader::digits() {
  std::size_t end = at_;
  while (end < text_.size() && text_[end] >= '0' && text_[end] <= '9') ++end;
  if (end == at_) refuse("no value");
  at_ = end;
}

JsonReader::Number JsonReader::number() {
  peek();
  const std::size_t start = at_;
  take_adjacent('-');
  if (!take_adjacent('0')) digits();
  const std::size_t whole_end = at_;
  if (take_adjacent('.')) digits();
  if (take_adjacent('e') || take_adjacent('E')) {
    if (!take_adjacent('+')) take_adjacent('-');
    digits();
  }
  return {text_.substr(start, at_ - start), at_ == whole_end};
}

std::string_view JsonReader::string(std::string& buffer) {
  take('"');
  const std::size_t start = at_;
  for (std::size_t end = start; end < text_.size(); ++end) {
    const unsigned char c = text_[end];
    if (c == '"') {
      at_ = end + 1;
      return {text_.data() + start, end - start};
    }
    if (c < 0x20 || c >= 0x80 || c == '\\') break;
  }
  return unusual_string(start, buffer);
}

// A string that is not plain ASCII.
std::string_view JsonReader::unusual_string(std::size_t start, std::string& buffer) {
  buffer.clear();
  for (unsigned char c = next(); c != '"'; c = next()) {
    if (c < 0x20) refuse("a control character");
    append_utf8(c == '\\' ? escaped() : c < 0x80 ? c : encoded(c), buffer);
  }
  const std::string_view written = text_.substr(start, at_ - 1 - start);
  return written.size() == buffer.size() ? written : buffer;  // Every escape shortens it.
}

char32_t JsonReader::escaped() {
  const unsigned char c = next();
  if (const std::size_t i = std::string_view("\"\\/bfnrt").find(c); i != std::string_view::npos) {
    return "\"\\/\b\f\n\r\t"[i];
  }
  if (c != 'u') refuse("an unknown escape");
  const char32_t high = hex_unit();
  if (high < 0xd800 || high > 0xdfff) return high;
  const char32_t low = high < 0xdc00 && take_adjacent('\\') && take_adjacent('u') ? hex_unit() : 0;
  if (low < 0xdc00 || low > 0xdfff) refuse("half a character");
  return 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
}

char32_t JsonReader::hex_unit() {
  const std::string_view four = text_.substr(at_, 4);
  std::uint16_t unit = 0;
  if (std::from_chars(four.begin(), four.end(), unit, 16).ptr - four.begin() != 4)
    refuse("a bad escape");
  at_ += 4;
  return unit;
}

char32_t JsonReader::encoded(unsigned char lead) {
  const int more = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : 1;
  char32_t code = lead & (0x3f >> more);
  bool valid = lead >= 0xc0 && lead < 0xf8;
  for (int i = 0; i < more; ++i) {
    const unsigned char c = next();
    valid &= c >> 6 == 2;
    code = code << 6 | (c & 0x3f);
  }
  if (!valid || more != continuation_bytes(code) || code > 0x10ffff || code >> 11 == 0xd800 >> 11) {
    refuse("text that is not UTF-8");
  }
  return code;
}

}  // namespace keyrow::checkpoint
