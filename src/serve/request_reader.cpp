#include "serve/request_reader.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <memory>

namespace keyrow::serve {
namespace {

template <class Number>
bool spells(std::string_view spelling, Number& number) {
  return std::from_chars(spelling.begin(), spelling.end(), number).ec == std::errc();
}

}  // namespace

RequestReader::RequestReader(std::string_view json)
    : JsonReader(json), memory_(first_block_.data(), first_block_.size()) {
  take("\xef\xbb\xbf");  // Windows programs start a file with a byte order mark.
}

Cell RequestReader::cell() {
  count_values(1);
  if (peek() != '[') return scalar();
  items_.clear();
  items([&] {
    count_values(1);
    items_.push_back(scalar());
  });
  return Cell::list(kept(items_));
}

Cell RequestReader::scalar() {
  switch (peek()) {
    case '"':
      kinds_ |= kString;
      return kept_string();
    case '[':
      refuse("a list that is nested too deeply");
    case '{':
      refuse("an object in place of a value");
    case 'n':
    case 't':
    case 'f': {
      if (take("null")) return {};
      const bool flag = take("true");
      if (!flag && !take("false")) refuse("no value");
      kinds_ |= kBoolean;
      return flag;
    }
    default:
      return numeric_cell();
  }
}

Cell RequestReader::numeric_cell() {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (take("NaN")) return {};
  if (const bool is_positive = take("Infinity"); is_positive || take("-Infinity")) {
    kinds_ |= kFraction;
    return is_positive ? kInfinity : -kInfinity;
  }
  const auto [spelling, is_whole] = number();
  kinds_ |= is_whole ? kWholeNumber : kFraction;
  if (is_whole) {
    std::int64_t integer = 0;
    return spells(spelling, integer) ? Cell(integer) : Cell(spelling);
  }
  double real = 0;
  if (!spells(spelling, real)) refuse("a number outside the range of a double, which ends");
  return real;
}

std::string_view RequestReader::kept_string() {
  const std::string_view text = string(buffer_);
  if (text.data() != buffer_.data()) return text;
  char* copy = static_cast<char*>(memory_.allocate(text.size(), 1));
  std::ranges::copy(text, copy);
  return {copy, text.size()};
}

void RequestReader::check_depth(int depth) const {
  static_assert(kMaxRequestDepth == 32);
  if (depth > kMaxRequestDepth) refuse("nesting deeper than the limit of 32 levels");
}

void RequestReader::skip(int depth) {
  if (peek() == '[') {
    check_depth(depth + 1);
    items([&] { skip(depth + 1); });
  } else if (peek() == '{') {
    check_depth(depth + 1);
    members([&](std::string_view) { skip(depth + 1); });
  } else if (peek() == '"') {
    string(buffer_);
  } else {
    scalar();
  }
}

std::span<Cell> RequestReader::new_cells(std::size_t count) {
  Cell* cells = std::pmr::polymorphic_allocator<Cell>(&memory_).allocate(count);
  std::uninitialized_default_construct_n(cells, count);
  return {cells, count};
}

std::span<const Cell> RequestReader::kept(std::span<const Cell> cells) {
  const std::span copy = new_cells(cells.size());
  std::ranges::copy(cells, copy.begin());
  return copy;
}

void RequestReader::refuse_values() {
  throw RequestTooLarge("body", std::nullopt,
                        "has more than the limit of " + std::to_string(kMaxRequestValues) +
                            " values; send smaller requests");
}

void refuse_rows(std::string_view field) {
  throw RequestTooLarge(field, std::nullopt,
                        "has more than the limit of " + std::to_string(kMaxRequestRows) +
                            " rows; send smaller requests");
}

}  // namespace keyrow::serve
