#include "keyrow/data/lists.h"

#include <algorithm>

#include "base/error.h"
#include "data/text.h"

namespace keyrow::data {
namespace {

constexpr auto kNowhere = std::string_view::npos;
constexpr std::string_view kSpaces = " \t\r\n";

void add_item(std::string_view item, TextBuilder& items) {
  items.bytes += item;
  items.end_cell();
}

void split_at(std::string_view text, std::string_view separator, TextBuilder& items) {
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find(separator));
    if (!item.empty() || separator != " ") add_item(item, items);
    text.remove_prefix(std::min(item.size() + separator.size(), text.size()));
  }
}

// Items are in quotes, or end at a comma. NumPy puts only spaces between numbers.
void split_bracketed(std::string_view text, TextBuilder& items) {
  const bool is_spaced = text.find_first_not_of("0123456789.+-eE \t\r\n") == kNowhere;
  while (!(text = trim(text)).empty()) {
    const std::size_t before = items.bytes.size();
    std::size_t length = text[0] == '"' || text[0] == '\'' ? append_quoted(text, items.bytes) : 0;
    if (length == 0) {
      items.bytes.resize(before);
      length = std::min(is_spaced ? text.find_first_of(kSpaces) : text.find(','), text.size());
      const std::string_view item = trim(text.substr(0, length));
      if (!equals_any(item, {"null", "none", "nan"})) items.bytes += item;
    }
    items.end_cell();
    text = trim(text.substr(length));
    text.remove_prefix(text.starts_with(',') ? 1 : 0);
  }
}

// Round brackets count only among commas, since "(no genres listed)" is one item.
bool is_bracketed(std::string_view text, std::string_view separator) {
  if (text.size() < 2) return false;
  const auto is_within = [&](char open, char close) {
    return text[0] == open && text.back() == close;
  };
  if (separator == "," && is_within('(', ')')) return true;
  if (!is_within('[', ']') && !is_within('{', '}')) return false;
  return separator == "," || separator == " " || text[1] == '"' || text[1] == '\'' ||
         text.find(separator) == kNowhere;
}

}  // namespace

Lists split_cells(const TextCells& cells, std::string_view separator, bool reads_brackets) {
  if (separator.empty()) fail("read", "the separator of a list must not be empty");
  Lists lists;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const std::string_view text = trim(cells[i]);
    if (reads_brackets && is_bracketed(text, separator)) {
      split_bracketed(text.substr(1, text.size() - 2), lists.items);
    } else {
      split_at(text, separator, lists.items);
    }
    lists.offsets.push_back(std::ssize(lists.items.offsets) - 1);
  }
  return lists;
}

}  // namespace keyrow::data
