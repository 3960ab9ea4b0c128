// Strict JSON, after RFC 8259, within limits on size and depth. Names must be distinct.
#include <algorithm>
#include <charconv>

#include "base/utf8.h"
#include "checkpoint/json.h"

namespace keyrow::checkpoint {

class Json::Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Json document() {
    if (text_.size() > kMaxBytes) refuse("more than 32 MB");
    Json result = value(0);
    if (skip_space() != text_.size()) refuse("more after the end");
    return result;
  }

 private:
  [[noreturn]] void refuse(const char* what) const {
    throw Malformed(std::string("the JSON has ") + what + " at byte " + std::to_string(at_));
  }

  std::size_t skip_space() {
    return at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size());
  }

  bool take(std::string_view word) {
    if (!text_.substr(at_).starts_with(word)) return false;
    at_ += word.size();
    return true;
  }

  bool take_token(std::string_view word) {
    skip_space();
    return take(word);
  }

  unsigned char next() {
    if (at_ == text_.size()) refuse("an early end");
    return text_[at_++];
  }

  Json value(int depth) {
    if (depth > kMaxDepth || ++values_ > kMaxValues) refuse("too many values, or too deep ones,");
    if (take_token("null")) return {};
    if (take("true")) return true;
    if (take("false")) return false;
    if (take("\"")) return string();
    if (take("{")) return object(depth);
    if (!take("[")) return number();
    Array items;
    if (take_token("]")) return items;
    do items.push_back(value(depth + 1));
    while (take_token(","));
    if (!take("]")) refuse("neither a comma nor a bracket");
    return items;
  }

  Json object(int depth) {
    Object members;
    if (take_token("}")) return members;
    do {
      if (!take_token("\"")) refuse("no name");
      std::string name = string();
      if (!take_token(":")) refuse("no colon");
      members.emplace_back(std::move(name), value(depth + 1));
    } while (take_token(","));
    if (!take("}")) refuse("neither a comma nor a brace");
    std::vector<std::string_view> names(members.size());
    std::ranges::transform(members, names.begin(),
                           [](const auto& m) { return std::string_view(m.first); });
    std::ranges::sort(names);
    if (std::ranges::adjacent_find(names) != names.end())
      refuse("a name twice in the object that ends");
    return members;
  }

  void digits() {
    const std::size_t end = std::min(text_.find_first_not_of("0123456789", at_), text_.size());
    if (end == at_) refuse("no value");
    at_ = end;
  }

  Json number() {
    const std::size_t start = at_;
    take("-");
    if (!take("0")) digits();
    if (take(".")) digits();
    if (take("e") || take("E")) {
      if (!take("+")) take("-");
      digits();
    }
    Json result;
    result.value_ = Literal{std::string(text_.substr(start, at_ - start))};
    return result;
  }

  // After the opening quote.
  std::string string() {
    std::string result;
    for (unsigned char c = next(); c != '"'; c = next()) {
      if (c < 0x20) refuse("a control character");
      append_utf8(c == '\\' ? escaped() : c < 0x80 ? c : encoded(c), result);
    }
    return result;
  }

  char32_t escaped() {
    const unsigned char c = next();
    if (const std::size_t i = std::string_view("\"\\/bfnrt").find(c); i != std::string_view::npos) {
      return "\"\\/\b\f\n\r\t"[i];
    }
    if (c != 'u') refuse("an unknown escape");
    const char32_t high = hex_unit();
    if (high < 0xd800 || high > 0xdfff) return high;
    const char32_t low = high < 0xdc00 && take("\\u") ? hex_unit() : 0;
    if (low < 0xdc00 || low > 0xdfff) refuse("half a character");
    return 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
  }

  char32_t hex_unit() {
    const std::string_view four = text_.substr(at_, 4);
    std::uint16_t unit = 0;
    if (std::from_chars(four.begin(), four.end(), unit, 16).ptr - four.begin() != 4)
      refuse("a bad escape");
    at_ += 4;
    return unit;
  }

  char32_t encoded(unsigned char lead) {
    const int more = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : 1;
    char32_t code = lead & (0x3f >> more);
    bool valid = lead >= 0xc0 && lead < 0xf8;
    for (int i = 0; i < more; ++i) {
      const unsigned char c = next();
      valid &= c >> 6 == 2;
      code = code << 6 | (c & 0x3f);
    }
    if (!valid || more != continuation_bytes(code) || code > 0x10ffff ||
        code >> 11 == 0xd800 >> 11) {
      refuse("text that is not UTF-8");
    }
    return code;
  }

  std::string_view text_;
  std::size_t at_ = 0;
  std::size_t values_ = 0;
};

Json Json::parse(std::string_view text) { return Parser(text).document(); }

}  // namespace keyrow::checkpoint
