// The cells of delimited text that has no quotes. They are read where they lie, or copied into
// columns in Arrow's layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "keyrow/arrays.h"
#include "keyrow/data/column.h"
#include "keyrow/frontend/memory.h"

namespace keyrow::data {

struct ColumnBytes {
  std::unique_ptr<char[]> data;
  std::size_t size = 0;
};

struct Field {
  std::size_t index;  // In a line, from 0.
  const CellRules* rules;
};

// A view: the text must outlive it. Threads may share one. A call throws if it names a field that
// the lines lack.
class Fields {
 public:
  // `text` is rows that scan_records() has accepted: lines of `fields` cells that end in LF, CRLF
  // or CR. Throws if it has another shape.
  Fields(std::string_view text, char separator, std::size_t fields, std::size_t rows);

  std::size_t rows() const { return firsts_.size(); }

  // `offsets` has a row for each of the `wanted` columns, and one more column than there are lines.
  // Cell i of wanted[c] becomes the result's bytes from offsets(c, i) to offsets(c, i + 1). Throws
  // if a column is wanted twice.
  ColumnBytes split(std::span<const std::size_t> wanted, MatrixView<std::int32_t> offsets) const;

  // As their namesakes in cells.h.
  std::optional<std::pair<std::size_t, std::size_t>> read_ids(std::span<const Field> columns,
                                                              MatrixView<Key> keys) const;
  void read_numbers(std::span<const Field> columns, bool logarithm, double missing,
                    MatrixView<float> values) const;

 private:
  const std::uint32_t* ends() const { return static_cast<const std::uint32_t*>(ends_.data()); }
  void check_field(std::size_t index) const;
  // Calls `visit(c, begin, end)` for each of so many columns, for one tile of rows after another.
  template <class Visit>
  void for_each_tile(std::size_t columns, const Visit& visit) const;
  // Calls `visit(row, cell)` for one field of the rows from `begin` up to `end`.
  template <class Visit>
  void for_each_cell(std::size_t index, std::size_t begin, std::size_t end,
                     const Visit& visit) const;

  std::string_view text_;
  std::size_t fields_;
  Block ends_;                         // -1, and then the place of each byte that ends a cell.
  std::vector<std::uint32_t> firsts_;  // For each row, the entry before its first cell's.
};

}  // namespace keyrow::data
