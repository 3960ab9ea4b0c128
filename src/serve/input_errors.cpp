#include "serve/input_errors.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "data/text.h"
#include "keyrow/data/conventions_v1.h"

namespace keyrow::serve {
namespace {

// Short and on one line, whatever the caller sent.
std::string quoted_input(std::string_view text) {
  constexpr std::size_t kMaxBytes = 80;
  std::size_t size = std::min(text.size(), kMaxBytes);
  while (size > 0 && size < text.size() && (text[size] & 0xc0) == 0x80) --size;
  std::string shown = "'";
  for (const unsigned char c : text.substr(0, size)) {
    if (c >= 0x20 && c != 0x7f) {
      shown += static_cast<char>(c);
    } else {
      shown += {'\\', 'x', "01234567"[c >> 4], "0123456789abcdef"[c & 15]};
    }
  }
  return shown + (size < text.size() ? "...'" : "'");
}

std::string described_cell(const Cell& cell) {
  if (cell.type() == Cell::Type::kText) return quoted_input(cell.text());
  if (cell.type() == Cell::Type::kList) return "a list of " + data::text_of(cell.items().size());
  std::string number;
  data::append_text_of_v1(cell, number);
  return number;
}

std::string input_error_message(std::string_view field, std::optional<std::size_t> record,
                                std::string_view problem) {
  std::string message = "field " + quoted_input(field);
  if (record) message += " of the record at index " + data::text_of(*record);
  return message.append(": ").append(problem);
}

}  // namespace

InputError::InputError(std::string_view field, std::optional<std::size_t> record,
                       std::string_view problem)
    : std::invalid_argument(input_error_message(field, record, problem)),
      field_(std::string(field)),  // NOLINT(bugprone-throw-keyword-missing)
      record_(record) {}

std::string bad_number_problem(const Column& column, const Cell& cell,
                               std::span<const float> numbers) {
  if (std::ranges::any_of(numbers, [](float x) { return std::isinf(x); }))
    return described_cell(cell) + " is ambiguous: a fraction, or thousands? Give it as a number";
  if (column.kind == ColumnKind::kNumber)
    return described_cell(cell) + " is neither a finite number nor empty";
  return described_cell(cell) + " is not a list of " + data::text_of(column.width) +
         " finite numbers";
}

std::string rounded_id_problem(const Cell& cell) {
  return described_cell(cell) + (cell.type() == Cell::Type::kList ? " holds" : " is") +
         " an id that has lost digits as a floating-point number. Give it as an integer or as text";
}

}  // namespace keyrow::serve
