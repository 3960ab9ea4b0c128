// Walks through strict JSON, after RFC 8259, without building anything. Throws Malformed.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace keyrow::checkpoint {

class JsonReader {
 public:
  explicit JsonReader(std::string_view text) : text_(text) {}

  // The first character of the next token, or 0 at the end.
  char peek() {
    while (at_ < text_.size() && is_space(text_[at_])) ++at_;
    return at_ < text_.size() ? text_[at_] : '\0';
  }

  // Each passes the next token if it is the one given.
  bool take(char token) {
    const bool found = peek() == token;
    at_ += found ? 1 : 0;
    return found;
  }
  bool take(std::string_view word) {
    const bool found = peek() == word[0] && text_.substr(at_).starts_with(word);
    at_ += found ? word.size() : 0;
    return found;
  }

  // The next token must start with a quote. The result is valid UTF-8. It is a view of the text,
  // or, if the string has escapes, of `buffer`.
  std::string_view string(std::string& buffer);

  struct Number {
    std::string_view spelling;
    bool is_whole;  // It has neither a fraction nor an exponent.
  };
  Number number();

  // The next token must be "[". `read_item()` must pass one value.
  template <class Read>
  void items(const Read& read_item) {
    take('[');
    if (take(']')) return;
    do read_item();
    while (take(','));
    if (!take(']')) refuse("neither a comma nor a bracket");
  }

  // The next token must be "{". `read_member(name)` must pass one value.
  template <class Read>
  void members(const Read& read_member) {
    take('{');
    if (take('}')) return;
    std::string buffer;
    do {
      if (peek() != '"') refuse("no name");
      const std::string_view name = string(buffer);
      if (!take(':')) refuse("no colon");
      read_member(name);
    } while (take(','));
    if (!take('}')) refuse("neither a comma nor a brace");
  }

  void expect_end();

  [[noreturn]] void refuse(const char* what) const;

 private:
  static bool is_space(char c) {
    return c <= ' ' && (c == ' ' || c == '\n' || c == '\t' || c == '\r');
  }

  bool take_adjacent(char c);
  unsigned char next();
  void digits();
  std::string_view unusual_string(std::size_t start, std::string& buffer);
  char32_t escaped();
  char32_t hex_unit();
  char32_t encoded(unsigned char lead);

  std::string_view text_;
  std::size_t at_ = 0;
};

}  // namespace keyrow::checkpoint
