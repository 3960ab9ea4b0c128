#include "keyrow/data/lists.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/shapes.h"
#include "data/scaling.h"
#include "data/text.h"
#include "data/visit_cells.h"

namespace keyrow::data {
namespace {

constexpr auto kNowhere = std::string_view::npos;
constexpr std::string_view kSpaces = " \t\r\n";
constexpr std::size_t kMaxReusedSize = 1 << 20;  // A thread keeps the room for so large a cell.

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

void split_cell(std::string_view text, std::string_view separator, bool reads_brackets,
                TextBuilder& items) {
  if (separator.empty()) fail("read", "the separator of a list must not be empty");
  text = trim(text);
  if (reads_brackets && is_bracketed(text, separator)) {
    split_bracketed(text.substr(1, text.size() - 2), items);
  } else {
    split_at(text, separator, items);
  }
}

// Calls `read(item)` for each of the cell's items.
template <class Read>
void for_each_item(const Cell& cell, const ListRules& rules, const Read& read) {
  if (cell.type() == Cell::Type::kList) {
    for (const Cell& item : cell.items()) read(item);
  } else if (cell.type() == Cell::Type::kText) {
    thread_local TextBuilder reused;
    TextBuilder& items = reused;
    items.offsets.resize(1);
    items.bytes.clear();
    split_cell(cell.text(), rules.separator, rules.reads_brackets, items);
    for (std::size_t i = 1; i < items.offsets.size(); ++i) {
      read(Cell(std::string_view(items.bytes.data() + items.offsets[i - 1],
                                 items.bytes.data() + items.offsets[i])));
    }
    // Assigning an empty string would keep the memory.
    if (items.offsets.size() + items.bytes.size() > kMaxReusedSize) std::exchange(items, {});
  } else {
    read(cell);
  }
}

}  // namespace

Lists split_cells(const TextCells& cells, std::string_view separator, bool reads_brackets) {
  Lists lists;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    split_cell(cells[i], separator, reads_brackets, lists.items);
    lists.offsets.push_back(std::ssize(lists.items.offsets) - 1);
  }
  return lists;
}

bool append_bag(const Cell& cell, const ListRules& rules, bool may_be_empty,
                std::vector<Key>& keys) {
  const std::size_t before = keys.size();
  const Key missing = rules.items->missing_key();
  bool is_exact = true;
  for_each_item(cell, rules, [&](const Cell& item) {
    const Id id = rules.items->id(item);
    is_exact &= !id.is_rounded;
    if (id.key != missing) keys.push_back(id.key);
  });
  if (keys.size() == before && !may_be_empty) keys.push_back(missing);
  return is_exact;
}

Bags read_bags(const TypedCells& cells, const ListRules& rules, bool may_be_empty) {
  const std::size_t rows = checked_size(cells);
  Bags bags;
  bags.offsets.reserve(rows + 1);
  bags.keys.reserve(Column{cells.values, rules.items}.size());
  visit_cells(cells, 0, rows, [&](std::size_t i, const Cell& cell) {
    if (!append_bag(cell, rules, may_be_empty, bags.keys) && !bags.rounded) bags.rounded = i;
    bags.offsets.push_back(std::ssize(bags.keys));
  });
  bags.keys.shrink_to_fit();
  return bags;
}

void read_vector(const Cell& cell, const ListRules& rules, bool logarithm,
                 std::span<float> vector) {
  std::size_t length = 0;
  float last = 0;
  for_each_item(cell, rules, [&](const Cell& item) {
    last = scaled<float>(rules.items->number(item), logarithm, 0);
    if (length < vector.size()) vector[length] = last;
    ++length;
  });
  const bool is_missing = length <= 1 && last == 0;  // It is empty, or one mark such as NA.
  if (length != vector.size()) std::ranges::fill(vector, is_missing ? 0 : NAN);
}

void read_vectors(const TypedCells& cells, const ListRules& rules, bool logarithm,
                  MatrixView<float> vectors) {
  check_shape("read", "the vectors", vectors, checked_size(cells), vectors.columns);
  visit_cells(cells, 0, vectors.rows, [&](std::size_t i, const Cell& cell) {
    read_vector(cell, rules, logarithm, {vectors.data + i * vectors.stride, vectors.columns});
  });
}

}  // namespace keyrow::data
