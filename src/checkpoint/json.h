// The JSON of manifests and safetensors headers. Numbers keep all their digits.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace keyrow::checkpoint {

// What is wrong with a file, without the file's name.
class Malformed : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;

  static constexpr std::size_t kMaxBytes = std::size_t{32} << 20;
  static constexpr std::size_t kMaxValues = std::size_t{1} << 20;
  static constexpr int kMaxDepth = 64;

  // Throws Malformed, as do all accessors.
  static Json parse(std::string_view text);

  Json() = default;
  Json(std::string text) : value_(std::move(text)) {}
  Json(const char* text) : value_(std::string(text)) {}
  Json(Array items) : value_(std::move(items)) {}
  Json(Object members) : value_(std::move(members)) {}
  Json(double number);
  template <std::integral Int>
  Json(Int number) : value_(Literal{std::to_string(number)}) {}
  Json(bool flag) : value_(Literal{flag ? "true" : "false"}) {}
  template <class T>
  Json(const std::optional<T>& maybe) : Json(maybe ? Json(*maybe) : Json()) {}

  bool is_null() const { return std::holds_alternative<std::monostate>(value_); }
  bool is_object() const { return std::holds_alternative<Object>(value_); }
  const std::string& text() const;
  const Array& items() const;
  const Object& members() const;
  const Json& operator[](std::string_view name) const;
  const Json* find(std::string_view name) const;  // Null if there is no such member.
  bool flag() const;
  template <class Number>  // std::int64_t, std::uint64_t or double.
  Number number() const;

  // Values nested up to `lines` deep get a line each.
  std::string dump(int lines = 0) const;

 private:
  struct Literal {
    std::string spelling;  // A number, true or false.
  };
  class Parser;

  template <class T>
  const T& as(const char* kind) const;
  void write(std::string& out, int depth, int lines) const;

  std::variant<std::monostate, Literal, std::string, Array, Object> value_;
};

}  // namespace keyrow::checkpoint
