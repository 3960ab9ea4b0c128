// A model's columns, and how their cells become its keys and numbers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "checkpoint/json.h"
#include "keyrow/countnet.h"
#include "keyrow/data/lists.h"
#include "keyrow/serve/model.h"

namespace keyrow::serve {

// The records from `begin` up to `end` of a call. Errors name one only if the call takes many.
struct RecordRange {
  std::size_t begin;
  std::size_t end;
  bool is_one_of_many = true;
};

// Memory for the examples of a range of records, to be used again and again.
struct ExampleBuffer {
  std::vector<float> numbers;
  std::vector<Key> keys;
  std::vector<std::int32_t> lengths;
  std::vector<std::uint64_t> ids;  // How many each id column has.
  std::string text;
};

class Inputs {
 public:
  // Reads what _serve/input_metadata.py wrote. Throws checkpoint::Malformed, also unless it
  // describes so many numbers and id columns.
  Inputs(const checkpoint::Json& metadata, std::size_t numbers, std::size_t id_columns);
  Inputs(const Inputs&) = delete;
  Inputs& operator=(const Inputs&) = delete;
  ~Inputs() = default;

  const std::vector<Column>& columns() const { return columns_; }
  std::size_t first_id_column() const { return first_id_; }
  std::optional<std::size_t> find(std::string_view name) const;

  // The result points into `buffer`. Both throw InputError.
  Examples read(MatrixView<const Cell> records, RecordRange range, ExampleBuffer& buffer) const;
  Examples read(std::span<const ColumnCells> columns, RecordRange range,
                ExampleBuffer& buffer) const;

 private:
  struct Format {
    const data::CellRules* rules;
    // For a number that has the other decimal mark than the training log had, if that is known.
    const data::CellRules* other_rules;
    std::string separator;
    bool reads_brackets;
    std::size_t first_number;
  };

  void add_column(const checkpoint::Json& column, std::size_t max_numbers);

  template <class VisitColumn>
  Examples read_columns(RecordRange range, ExampleBuffer& buffer, const VisitColumn& visit) const;
  // These return false for a bad cell.
  bool read_number(const data::CellRules& rules, const Cell& cell, float& value) const;
  bool read_numbers(std::size_t column, const Cell& cell, std::span<float> numbers) const;
  bool append_bag(std::size_t column, const Cell& cell, ExampleBuffer& buffer) const;

  bool is_v1_;
  bool logarithm_;
  double missing_number_;
  std::array<data::CellRules, 3> rules_;  // For a point, a comma and an unknown decimal mark.
  std::vector<Column> columns_;
  std::vector<Format> formats_;
  std::unordered_map<std::string, std::size_t> positions_;  // By exact and by normalized name.
  std::size_t numbers_ = 0;
  std::size_t first_id_ = 0;
};

}  // namespace keyrow::serve
