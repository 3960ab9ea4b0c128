#include "serve/inputs.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "data/scaling.h"
#include "data/text.h"
#include "data/visit_cells.h"
#include "keyrow/data/conventions_v1.h"
#include "serve/input_errors.h"

namespace keyrow::serve {
namespace {

using checkpoint::Json;
using checkpoint::Malformed;

bool has_conventions_v1(const Json& metadata) {
  const auto version = metadata["conventions"].number<std::int64_t>();
  if (version != 1 && version != 2) throw Malformed("its conventions need a newer Keyrow");
  return version == 1;
}

std::array<data::CellRules, 3> cell_rules_in(const Json& metadata) {
  std::vector<std::string> marks;
  for (const Json& mark : metadata["missing"].items()) marks.push_back(mark.text());
  const bool reads_exponents = !has_conventions_v1(metadata);
  return {{{marks, data::Decimal::kPoint, reads_exponents},
           {marks, data::Decimal::kComma, reads_exponents},
           {marks, data::Decimal::kLikelyPoint, reads_exponents}}};
}

ColumnKind column_kind_named(std::string_view name) {
  if (name == "id") return ColumnKind::kId;
  if (name == "bag") return ColumnKind::kBag;
  if (name == "number") return ColumnKind::kNumber;
  if (name == "numbers") return ColumnKind::kNumbers;
  throw Malformed("a column's kind needs a newer Keyrow");
}

// The rule of _readers/logs/names.py, for ASCII.
std::string normalized_name(std::string_view name) {
  std::string normal;
  for (const char c : data::trim(name)) {
    if (!data::is_space(c) && c != '-' && c != '_') {
      normal += data::is_letter(c) ? static_cast<char>(c | 0x20) : c;
    } else if (!normal.ends_with('_')) {
      normal += '_';
    }
  }
  return normal;
}

}  // namespace

Inputs::Inputs(const Json& metadata, std::size_t numbers, std::size_t id_columns)
    : is_v1_(has_conventions_v1(metadata)),
      logarithm_(metadata["logarithm"].flag()),
      missing_number_(metadata["missing_is_nan"].flag() ? NAN : 0),
      rules_(cell_rules_in(metadata)) {
  for (const Json& column : metadata["columns"].items()) add_column(column, numbers);
  if (numbers_ != numbers || columns_.size() - first_id_ != id_columns || columns_.empty())
    throw Malformed("its columns are not those of its model");
}

void Inputs::add_column(const Json& column, std::size_t max_numbers) {
  const std::string& name = column["name"].text();
  const ColumnKind kind = column_kind_named(column["kind"].text());
  const auto width = kind == ColumnKind::kNumbers ? column["width"].number<std::uint64_t>() : 1;
  Format format = {&rules_[2], nullptr, column["separator"].text(), column["brackets"].flag(),
                   numbers_};
  if (const Json& decimal = column["decimal"]; !decimal.is_null()) {
    if (decimal.text() != "." && decimal.text() != ",") throw Malformed("a decimal mark is bad");
    format.rules = &rules_[decimal.text() == "." ? 0 : 1];
    format.other_rules = &rules_[decimal.text() == "." ? 1 : 0];
  }
  if (format.separator.empty()) throw Malformed("a column's separator is empty");
  if (kind == ColumnKind::kNumber || kind == ColumnKind::kNumbers) {
    if (width == 0 || width > max_numbers || first_id_ != columns_.size())
      throw Malformed("its columns are not those of its model");
    numbers_ += width;
    ++first_id_;
  }
  if (!positions_.emplace(normalized_name(name), columns_.size()).second)
    throw Malformed("two columns have one name");
  positions_.emplace(name, columns_.size());
  columns_.push_back({name, kind, width});
  formats_.push_back(std::move(format));
}

std::optional<std::size_t> Inputs::find(std::string_view name) const {
  auto found = positions_.find(std::string(name));
  if (found == positions_.end()) found = positions_.find(normalized_name(name));
  return found == positions_.end() ? std::nullopt : std::optional(found->second);
}

inline bool Inputs::read_number(const data::CellRules& rules, const Cell& cell,
                                float& value) const {
  const std::optional<double> number = rules.number(cell);
  value = data::scaled<float>(number, logarithm_, missing_number_);
  return !number || std::isfinite(value);
}

bool Inputs::read_numbers(std::size_t column, const Cell& cell, std::span<float> numbers) const {
  const Format& format = formats_[column];
  const auto read_with = [&](const data::CellRules& rules) {
    if (columns_[column].kind == ColumnKind::kNumber && cell.type() != Cell::Type::kList)
      return read_number(rules, cell, numbers[0]);
    data::read_vector(cell, {&rules, format.separator, format.reads_brackets}, logarithm_, numbers);
    return std::ranges::all_of(numbers, [](float x) { return std::isfinite(x); });
  };
  return read_with(*format.rules) || (format.other_rules && read_with(*format.other_rules));
}

bool Inputs::append_bag(std::size_t column, const Cell& cell, ExampleBuffer& buffer) const {
  const Format& format = formats_[column];
  const bool is_bag = columns_[column].kind == ColumnKind::kBag;
  const data::ListRules rules = {format.rules, format.separator, format.reads_brackets};
  if (!is_v1_) return data::append_bag(cell, rules, is_bag, buffer.keys);
  buffer.text.clear();
  data::append_text_of_v1(cell, buffer.text);
  return data::append_bag(buffer.text, rules, is_bag, buffer.keys);
}

// `visit(column, read)` calls `read(record, cell)` for the column's cells in the range.
template <class VisitColumn>
Examples Inputs::read_columns(RecordRange range, ExampleBuffer& buffer,
                              const VisitColumn& visit) const {
  const std::size_t rows = range.end - range.begin;
  const auto refuse = [&](std::size_t column, std::size_t record, const std::string& problem) {
    throw InputError(columns_[column].name,
                     range.is_one_of_many ? std::optional(record) : std::nullopt, problem);
  };
  const auto check_flat = [&](std::size_t column, std::size_t record, const Cell& cell) {
    if (cell.type() == Cell::Type::kList &&
        std::ranges::count(cell.items(), Cell::Type::kList, &Cell::type) != 0) {
      refuse(column, record, "a list cannot hold lists");
    }
  };

  buffer.numbers.resize(rows * numbers_);
  for (std::size_t c = 0; c < first_id_; ++c) {
    float* const first = buffer.numbers.data() + formats_[c].first_number;
    const data::CellRules& rules = *formats_[c].rules;
    const bool is_single = columns_[c].kind == ColumnKind::kNumber;
    visit(
        c, [&](std::size_t record, const Cell& cell) __attribute__((always_inline)) {
          float* const numbers = first + (record - range.begin) * numbers_;
          if (is_single && read_number(rules, cell, *numbers)) return;
          check_flat(c, record, cell);
          if (const std::span all(numbers, columns_[c].width); !read_numbers(c, cell, all))
            refuse(c, record, bad_number_problem(columns_[c], cell, all));
        });
  }

  buffer.keys.clear();
  buffer.lengths.clear();  // It stays empty while each cell has one id.
  buffer.ids.resize(columns_.size() - first_id_);
  for (std::size_t c = first_id_; c < columns_.size(); ++c) {
    const std::size_t column_start = buffer.keys.size();
    const data::CellRules& rules = *formats_[c].rules;
    const bool is_single = columns_[c].kind == ColumnKind::kId && !is_v1_;
    const auto read_bag = [&](std::size_t record, const Cell& cell) {
      check_flat(c, record, cell);
      const std::size_t start = buffer.keys.size();
      if (!append_bag(c, cell, buffer)) refuse(c, record, rounded_id_problem(cell));
      const std::size_t count = buffer.keys.size() - start;
      if (count == 1) return;
      if (count > std::numeric_limits<std::int32_t>::max())
        refuse(c, record, "a bag must have fewer than 2^31 ids");
      buffer.lengths.resize(rows * buffer.ids.size(), 1);
      buffer.lengths[(c - first_id_) * rows + record - range.begin] =
          static_cast<std::int32_t>(count);
    };
    visit(
        c, [&](std::size_t record, const Cell& cell) __attribute__((always_inline)) {
          if (!is_single || cell.type() == Cell::Type::kList) return read_bag(record, cell);
          const data::Id id = rules.id(cell);
          if (id.is_rounded) refuse(c, record, rounded_id_problem(cell));
          buffer.keys.push_back(id.key);
        });
    buffer.ids[c - first_id_] = buffer.keys.size() - column_start;
  }
  return {.numbers = {buffer.numbers.data(), rows, numbers_},
          .keys = buffer.keys,
          .lengths = buffer.lengths};
}

Examples Inputs::read(MatrixView<const Cell> records, RecordRange range,
                      ExampleBuffer& buffer) const {
  return read_columns(range, buffer, [&](std::size_t column, const auto& read_cell) {
    for (std::size_t i = range.begin; i < range.end; ++i)
      read_cell(i, records.data[i * records.stride + column]);
  });
}

Examples Inputs::read(std::span<const ColumnCells> columns, RecordRange range,
                      ExampleBuffer& buffer) const {
  return read_columns(range, buffer, [&](std::size_t column, const auto& read_cell) {
    if (const auto* typed = std::get_if<TypedCells>(&columns[column]))
      return data::visit_cells(*typed, range.begin, range.end, read_cell);
    const auto cells = std::get<std::span<const Cell>>(columns[column]);
    for (std::size_t i = range.begin; i < range.end; ++i) read_cell(i, cells[i]);
  });
}

}  // namespace keyrow::serve
