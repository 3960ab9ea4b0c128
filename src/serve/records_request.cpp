#include "serve/records_request.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "checkpoint/json.h"

namespace keyrow::serve {
namespace {

// Longer names of objects start no column's name. Each field within would cost their length.
constexpr std::size_t kMaxObjectNameBytes = 1024;

class RecordsParser {
 public:
  RecordsParser(const ModelVersion& model, RequestReader& reader)
      : model_(model),
        columns_(model.columns()),
        reader_(reader),
        last_record_(columns_.size(), kNone) {}

  std::vector<Cell> parse() {
    if (reader_.peek() != '[') {
      throw InputError("body", std::nullopt,
                       R"(must be a JSON list of records, as in [{"column": "value"}])");
    }
    reader_.items([&] { read_record(); });
    reader_.expect_end();
    return std::move(cells_);
  }

 private:
  static constexpr std::uint32_t kNone = UINT32_MAX;

  void read_record() {
    if (record_ == kMaxRequestRows) refuse_rows("body");
    if (reader_.peek() != '{') throw InputError("body", record_, "must be a JSON object");
    cells_.resize(cells_.size() + columns_.size());
    found_ = 0;
    reader_.members([&](std::string_view name) { read_field(name, 2); });
    if (found_ < columns_.size()) check_absent_columns();
    ++record_;
  }

  void read_field(std::string_view name, int depth) {
    try {
      if (reader_.peek() == '{') {
        read_object(name, depth + 1);
      } else if (const std::optional<std::size_t> column = model_.find(name)) {
        mark_found(*column);
        cells_[record_ * columns_.size() + *column] = reader_.cell();
      } else if (reader_.take("null")) {
        read_null_object(name);
      } else {
        reader_.skip(depth);
      }
    } catch (const checkpoint::Malformed& error) {
      throw InputError(name, record_, error.what());
    }
  }

  void read_object(std::string_view name, int depth) {
    if (name.size() > kMaxObjectNameBytes) return reader_.skip(depth - 1);
    reader_.check_depth(depth);
    reader_.members([&](std::string_view member) {
      // MongoDB wraps a value in its type, as in {"$numberLong": "7"}.
      if (member.starts_with('$')) return read_field(name, depth);
      read_field(std::string(name).append(".").append(member), depth);
    });
    if (const auto column = model_.find(name); column && last_record_[*column] != record_)
      throw InputError(name, record_, "is an object, and must be a value");
  }

  // The fields of an object that is null are missing values.
  void read_null_object(std::string_view name) {
    if (!has_objects_) index_objects();
    const auto first = std::ranges::lower_bound(objects_, name, {}, &ObjectField::object);
    const auto last = std::ranges::upper_bound(objects_, name, {}, &ObjectField::object);
    if (first == last || first->null_in == record_) return;
    for (ObjectField& field : std::span(first, last)) field.null_in = record_;
  }

  void index_objects() {
    for (std::size_t c = 0; c < columns_.size(); ++c) {
      const std::string_view name = columns_[c].name;
      for (auto dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1))
        objects_.push_back({name.substr(0, dot), c});
    }
    std::ranges::sort(objects_, {}, &ObjectField::object);
    has_objects_ = true;
  }

  void mark_found(std::size_t column) {
    if (last_record_[column] == record_)
      throw InputError(columns_[column].name, record_, "is given twice");
    last_record_[column] = record_;
    ++found_;
  }

  void check_absent_columns() {
    reader_.count_values(columns_.size() - found_);
    for (const ObjectField& field : objects_)
      if (field.null_in == record_) last_record_[field.column] = record_;
    for (std::size_t c = 0; c < columns_.size(); ++c) {
      if (last_record_[c] != record_)
        throw InputError(columns_[c].name, record_, "is absent; give null for a missing value");
    }
  }

  // A column whose name starts with that of `object` and a dot.
  struct ObjectField {
    std::string_view object;
    std::size_t column;
    std::uint32_t null_in = kNone;  // The last record in which the object was null.
  };

  const ModelVersion& model_;
  const std::vector<Column>& columns_;
  RequestReader& reader_;
  std::vector<Cell> cells_;
  std::vector<std::uint32_t> last_record_;  // For each column, the last record that had it.
  std::vector<ObjectField> objects_;
  bool has_objects_ = false;
  std::uint32_t record_ = 0;
  std::size_t found_ = 0;
};

}  // namespace

std::vector<Cell> read_records(const ModelVersion& model, RequestReader& reader) {
  return RecordsParser(model, reader).parse();
}

}  // namespace keyrow::serve
