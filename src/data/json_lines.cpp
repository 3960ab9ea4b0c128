#include "keyrow/data/json_lines.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "data/text.h"

namespace keyrow::data {
namespace {

constexpr int kMaxJsonDepth = 16;
constexpr std::size_t kMaxNameBytes = 1024;

// Calls `visit(name, value)` for each field of a line's object.
template <class Visit>
class FieldScanner {
 public:
  FieldScanner(JsonValues values, Visit visit) : values_(values), visit_(std::move(visit)) {}

  bool scan(std::string_view line) {
    rest_ = line;
    name_.clear();
    return take('{') && scan_object(0) && trim(rest_).empty();
  }

 private:
  bool starts_with(char c) { return (rest_ = trim(rest_)).starts_with(c); }

  bool take(char c) {
    const bool found = starts_with(c);
    rest_.remove_prefix(found ? 1 : 0);
    return found;
  }

  bool take_string(std::string& out) {
    const std::size_t length = starts_with('"') ? append_quoted(rest_, out) : 0;
    rest_.remove_prefix(length);
    return length > 0;
  }

  bool take_string_value() {
    if (values_ == JsonValues::kTyped) value_ = '"';
    return take_string(value_);
  }

  bool take_array() {
    const std::string_view start = rest_;
    for (std::size_t depth = 0; !rest_.empty();) {
      if (rest_[0] == '"') {
        if (!take_string(value_)) return false;
        continue;
      }
      depth += rest_[0] == '[' ? 1 : rest_[0] == ']' ? -1 : 0;
      rest_.remove_prefix(1);
      if (depth == 0) {
        value_ = start.substr(0, start.size() - rest_.size());
        return true;
      }
    }
    return false;
  }

  bool take_scalar() {
    const std::string_view word = rest_.substr(0, rest_.find_first_of(",} \t"));
    rest_.remove_prefix(word.size());
    if (word == "null" || word == "NaN") return true;
    const bool is_boolean = word == "true" || word == "false";
    value_ = word;
    if (is_boolean && values_ == JsonValues::kCells) value_ = word == "true" ? "True" : "False";
    return is_boolean || word.ends_with("Infinity") ||
           (!word.empty() && word.find_first_not_of("0123456789.+-eE") == std::string_view::npos);
  }

  bool scan_object(int depth) {
    if (take('}')) return true;
    const std::size_t prefix = name_.size();
    do {
      name_.resize(prefix);
      value_.clear();
      if (!take_string(name_) || name_.size() > kMaxNameBytes || !take(':')) return false;
      if (take('{')) {
        name_ += '.';
        if (depth == kMaxJsonDepth || !scan_object(depth + 1)) return false;
      } else if (starts_with('"') ? take_string_value()
                                  : (starts_with('[') ? take_array() : take_scalar())) {
        visit_(name_, value_);
      } else {
        return false;
      }
    } while (take(','));
    return take('}');
  }

  JsonValues values_;
  Visit visit_;
  std::string_view rest_;
  std::string name_;
  std::string value_;
};

template <class Read>
void for_each_line(std::string_view lines, const Read& read) {
  for (std::uint32_t number = 0; !lines.empty(); ++number) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    if (!trim(line).empty()) read(number, line);
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
  }
}

}  // namespace

JsonFields json_fields(std::string_view lines, std::size_t max_names) {
  JsonFields fields;
  std::vector<std::string>& names = fields.names;
  std::unordered_set<std::string> known;
  FieldScanner scanner(JsonValues::kCells, [&](const std::string& name, const std::string&) {
    if (names.size() < max_names && known.insert(name).second) names.push_back(name);
  });
  for_each_line(lines, [&](std::uint32_t number, std::string_view line) {
    const std::size_t before = names.size();
    if (scanner.scan(line)) return;
    for (; names.size() > before; names.pop_back()) known.erase(names.back());
    fields.broken_lines.push_back(number);
  });
  return fields;
}

std::vector<std::uint32_t> nonblank_lines(std::string_view lines) {
  std::vector<std::uint32_t> numbers;
  for_each_line(lines, [&](std::uint32_t number, std::string_view) { numbers.push_back(number); });
  return numbers;
}

JsonRows read_json_lines(std::string_view lines, std::span<const std::string> names,
                         JsonValues values) {
  JsonRows rows = {{}, {}, std::vector<TextBuilder>(names.size())};
  std::unordered_map<std::string, TextBuilder*> columns;
  for (std::size_t c = 0; c < names.size(); ++c) columns[names[c]] = &rows.columns[c];
  FieldScanner scanner(values, [&](const std::string& name, const std::string& value) {
    if (const auto found = columns.find(name); found != columns.end())
      found->second->bytes.replace(found->second->offsets.back(), std::string::npos, value);
  });
  for_each_line(lines, [&](std::uint32_t number, std::string_view line) {
    const bool is_row = scanner.scan(line);
    (is_row ? rows.row_lines : rows.broken_lines).push_back(number);
    for (TextBuilder& column : rows.columns) {
      if (is_row) column.end_cell();
      column.bytes.resize(column.offsets.back());
    }
  });
  return rows;
}

}  // namespace keyrow::data
