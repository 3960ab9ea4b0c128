#include "checkpoint/json.h"

#include <array>
#include <charconv>

namespace keyrow::checkpoint {
namespace {

void write_string(std::string& out, std::string_view text) {
  out += '"';
  for (const char c : text) {
    if (static_cast<unsigned char>(c) < 0x20) {
      out += std::string("\\u00") + (c < 0x10 ? '0' : '1') + "0123456789abcdef"[c & 0xf];
      continue;
    }
    if (c == '"' || c == '\\') out += '\\';
    out += c;
  }
  out += '"';
}

}  // namespace

Json::Json(double number) {
  std::array<char, 32> digits;
  value_ = Literal{{digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr}};
}

template <class T>
const T& Json::as(const char* kind) const {
  if (const T* value = std::get_if<T>(&value_)) return *value;
  throw Malformed(std::string("a value that must be ") + kind + " is not");
}

const std::string& Json::text() const { return as<std::string>("text"); }
const Json::Array& Json::items() const { return as<Array>("a list"); }
const Json::Object& Json::members() const { return as<Object>("an object"); }

const Json* Json::find(std::string_view name) const {
  for (const auto& [key, value] : members()) {
    if (key == name) return &value;
  }
  return nullptr;
}

const Json& Json::operator[](std::string_view name) const {
  if (const Json* value = find(name)) return *value;
  throw Malformed("an object lacks \"" + std::string(name) + '"');
}

bool Json::flag() const {
  const std::string& spelling = as<Literal>("true or false").spelling;
  if (spelling != "true" && spelling != "false") throw Malformed("a flag is a number");
  return spelling == "true";
}

template <class Number>
Number Json::number() const {
  const std::string& spelling = as<Literal>("a number").spelling;
  const char* end = spelling.data() + spelling.size();
  Number number = 0;
  const auto [stop, error] = std::from_chars(spelling.data(), end, number);
  if (error == std::errc() && stop == end) return number;
  throw Malformed("the number " + spelling.substr(0, 40) + " is out of range");
}

template std::int64_t Json::number() const;
template std::uint64_t Json::number() const;
template double Json::number() const;

std::string Json::dump(int lines) const {
  std::string out;
  write(out, 0, lines);
  return out;
}

void Json::write(std::string& out, int depth, int lines) const {
  bool first = true;
  const auto separate = [&] {
    if (!first) out += depth < lines ? "," : ", ";
    if (depth < lines) out += '\n' + std::string(depth + 1, ' ');
    first = false;
  };
  if (is_null()) {
    out += "null";
  } else if (const auto* literal = std::get_if<Literal>(&value_)) {
    out += literal->spelling;
  } else if (const auto* string = std::get_if<std::string>(&value_)) {
    write_string(out, *string);
  } else if (const auto* array = std::get_if<Array>(&value_)) {
    out += '[';
    for (const Json& item : *array) {
      separate();
      item.write(out, depth + 1, lines);
    }
    out += ']';
  } else {
    out += '{';
    for (const auto& [name, value] : members()) {
      separate();
      write_string(out, name);
      out += ": ";
      value.write(out, depth + 1, lines);
    }
    out += '}';
  }
}

}  // namespace keyrow::checkpoint
