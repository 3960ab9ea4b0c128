// A column of a log, in Arrow's layout, and what each of its cells is as an id and as a number.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "keyrow/arrays.h"
#include "keyrow/data/cell.h"

namespace keyrow::data {

class TextCells {
 public:
  // Cell i is bytes[offsets[i]] up to bytes[offsets[i + 1]]. Throws if the offsets are malformed.
  TextCells(IntView offsets, std::string_view bytes);

  std::size_t size() const { return offsets_.size() - 1; }
  std::string_view operator[](std::size_t i) const {
    return {bytes_.data() + offsets_[i], static_cast<std::size_t>(offsets_[i + 1] - offsets_[i])};
  }

 private:
  IntView offsets_;
  std::string_view bytes_;
};

// A text column under construction: append to `bytes`, then call end_cell().
struct TextBuilder {
  std::vector<std::int64_t> offsets = {0};
  std::string bytes;

  void end_cell() { offsets.push_back(static_cast<std::int64_t>(bytes.size())); }
};

struct IntegerCells {
  // Throws unless `flags`, if given, says for each value whether it is present.
  IntegerCells(std::span<const std::int64_t> all, std::optional<std::span<const bool>> flags);

  std::span<const std::int64_t> values;
  std::span<const bool> present;  // Empty if all are.

  std::size_t size() const { return values.size(); }
};

// A missing floating-point cell is NaN.
using Cells =
    std::variant<TextCells, IntegerCells, std::span<const float>, std::span<const double>>;

// With `lists`, cell i is the list of the values from lists[i] up to lists[i + 1].
struct TypedCells {
  Cells values;
  std::optional<IntView> lists = std::nullopt;
};

// The number of cells. Throws if the offsets of the lists are malformed.
std::size_t checked_size(const TypedCells& cells);

// The decimal separator that a file is known to use.
enum class Decimal : std::uint8_t {
  kPoint,
  kComma,
  kLikelyPoint,  // 1.234 is a fraction, 1,5 is too, and 1,234 is ambiguous.
  kUnknown,      // 1.234 is ambiguous as well.
};

struct Id {
  Key key;
  bool is_rounded = false;  // It has lost digits on its way through a floating-point number.
};

// How a column's cells are read. Threads may share one. Real is float or double.
class CellRules {
 public:
  // A cell is missing if it has the same key as one of the texts in `missing`. With
  // `reads_exponents`, 1.2345601E7 is the id 12345601. Without, it is hashed as text, as the runs
  // of format 1 did.
  CellRules(std::span<const std::string> missing, Decimal decimal, bool reads_exponents);

  // A missing cell has this key, which is that of the empty text.
  Key missing_key() const { return missing_key_; }
  bool has_marks() const { return !marks_.empty(); }

  Id id(const TextCells& cells, std::size_t i) const;
  Id id(const IntegerCells& cells, std::size_t i) const;
  template <class Real>
  Id id(std::span<const Real> cells, std::size_t i) const;
  // Throws for a list.
  Id id(const Cell& cell) const {
    if (cell.type() == Cell::Type::kInteger && marks_.empty()) return {cell.integer()};
    return cell.type() == Cell::Type::kText ? text_id(cell.text()) : other_id(cell);
  }

  // Nothing for a missing cell, NaN for a bad one and infinity for an ambiguous one. True and false
  // are 1 and 0.
  std::optional<double> number(const TextCells& cells, std::size_t i) const;
  std::optional<double> number(const IntegerCells& cells, std::size_t i) const;
  template <class Real>
  std::optional<double> number(std::span<const Real> cells, std::size_t i) const;
  // A list is a bad one.
  std::optional<double> number(const Cell& cell) const {
    const bool is_real = cell.type() == Cell::Type::kDouble || cell.type() == Cell::Type::kFloat;
    if (is_real && marks_.empty() && std::isfinite(cell.real())) return cell.real();
    return cell.type() == Cell::Type::kText ? text_number(cell.text()) : other_number(cell);
  }

 private:
  // For the cells that are not text.
  Id other_id(const Cell& cell) const;
  std::optional<double> other_number(const Cell& cell) const;
  Id text_id(std::string_view text) const;
  template <class Real>
  Id real_id(Real value) const;
  std::optional<double> text_number(std::string_view text) const;
  template <class Real>
  std::optional<double> real_number(Real value) const;
  Id unmarked_id(std::string_view text) const;
  Id unless_marked(Id id) const;

  Decimal decimal_;
  bool reads_exponents_;
  Key missing_key_;
  std::vector<Key> marks_;  // The keys of `missing`, ascending.
};

struct Column {
  Cells cells;
  const CellRules* rules;

  std::size_t size() const {
    return std::visit([](const auto& typed) { return typed.size(); }, cells);
  }
};

}  // namespace keyrow::data
