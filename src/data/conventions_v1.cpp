#include "keyrow/data/conventions_v1.h"

#include <charconv>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "data/text.h"
#include "data/visit_cells.h"

namespace keyrow::data {
namespace {

// The shortest digits: 0.000001 and 9999999999.5, but 1e-7 and 1.00000000005e+10.
template <class Real>
void append_real_of_v1(Real value, std::string& text) {
  if (std::isnan(value)) return;
  if (value == std::floor(value) && std::abs(value) < 0x1p63) {
    text += text_of(static_cast<std::int64_t>(value));
    return;
  }
  const bool is_fixed = std::abs(value) >= static_cast<Real>(1e-6) && std::abs(value) < 1e10;
  const auto format = is_fixed ? std::chars_format::fixed : std::chars_format::scientific;
  char digits[40];
  const std::string_view written(digits,
                                 std::to_chars(digits, digits + sizeof digits, value, format).ptr);
  text += written;
  if (written.find("e-0") != std::string_view::npos) text.erase(text.size() - 2, 1);
}

void append_item_of_v1(const Cell& cell, std::string& text) {
  if (cell.type() == Cell::Type::kText) text += cell.text();
  if (cell.type() == Cell::Type::kInteger) text += text_of(cell.integer());
  if (cell.type() == Cell::Type::kUnsigned)
    text += text_of(static_cast<std::uint64_t>(cell.integer()));
  if (cell.type() == Cell::Type::kFloat) append_real_of_v1(static_cast<float>(cell.real()), text);
  if (cell.type() == Cell::Type::kDouble) append_real_of_v1(cell.real(), text);
}

}  // namespace

void append_text_of_v1(const Cell& cell, std::string& text) {
  if (cell.type() != Cell::Type::kList) return append_item_of_v1(cell, text);
  for (const Cell& item : cell.items()) {
    if (&item != cell.items().data()) text += '|';
    append_item_of_v1(item, text);
  }
}

TextBuilder text_of_v1(const TypedCells& cells) {
  TextBuilder text;
  visit_cells(cells, 0, checked_size(cells), [&](std::size_t /*row*/, const Cell& cell) {
    append_text_of_v1(cell, text.bytes);
    text.end_cell();
  });
  return text;
}

}  // namespace keyrow::data
