// One raw value of a record, as a caller has it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace keyrow::data {

// It is a view: it owns neither its text nor its items. Empty text and NaN are missing values too.
class Cell {
 public:
  enum class Type : std::uint8_t { kMissing, kText, kInteger, kUnsigned, kFloat, kDouble, kList };

  Cell() : integer_(0) {}
  Cell(std::nullptr_t) : Cell() {}
  Cell(std::string_view text) : text_(text.data()), size_(text.size()), type_(Type::kText) {}
  Cell(const std::string& text) : Cell(std::string_view(text)) {}
  Cell(const char* text) : Cell(text == nullptr ? std::string_view() : text) {}
  // Keys of 2^63 and more are those of their digits, as in a file.
  template <std::integral Int>
  Cell(Int value)
      : integer_(static_cast<std::int64_t>(value)),
        type_(std::unsigned_integral<Int> && integer_ < 0 ? Type::kUnsigned : Type::kInteger) {}
  Cell(bool flag) : Cell(flag ? "True" : "False") {}
  Cell(float value) : real_(value), type_(Type::kFloat) {}
  Cell(double value) : real_(value), type_(Type::kDouble) {}
  // The ids of a bag, or a list of numbers. No item may be a list itself.
  static Cell list(std::span<const Cell> items) {
    Cell cell;
    cell.items_ = items.data();
    cell.size_ = items.size();
    cell.type_ = Type::kList;
    return cell;
  }

  // Each accessor is for its own types only.
  Type type() const { return type_; }
  std::string_view text() const { return {text_, size_}; }
  std::int64_t integer() const { return integer_; }  // For kUnsigned, the same bits.
  double real() const { return real_; }
  std::span<const Cell> items() const { return {items_, size_}; }

 private:
  union {
    const char* text_;
    std::int64_t integer_;
    double real_;
    const Cell* items_;
  };
  std::size_t size_ : 56 = 0;
  Type type_ : 8 = Type::kMissing;
};

}  // namespace keyrow::data
