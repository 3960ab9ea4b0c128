#include "keyrow/data/cells.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/parallel.h"
#include "base/shapes.h"
#include "data/scaling.h"
#include "data/text.h"
#include "keyrow/text.h"

namespace keyrow::data {
namespace {

void check_size(std::size_t cells, std::size_t rows) {
  if (cells != rows) fail("read", "a column has ", cells, " cells, not ", rows);
}

// Calls `read(cells, i)` for each of the column's `rows` cells.
template <class Read>
void for_each_cell(const Column& column, std::size_t rows, const Read& read) {
  check_size(column.size(), rows);
  std::visit(
      [&](const auto& cells) {
        for (std::size_t i = 0; i < rows; ++i) read(cells, i);
      },
      column.cells);
}

}  // namespace

void read_keys(const TextCells& cells, std::span<Key> keys) {
  check_size(cells.size(), keys.size());
  parallel_ranges(keys.size(), 8192, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) keys[i] = hash_key(cells[i]);
  });
}

std::optional<std::pair<std::size_t, std::size_t>> read_ids(std::span<const Column> columns,
                                                            MatrixView<Key> keys) {
  check_shape("read", "the keys", keys, columns.size(), keys.columns);
  std::optional<std::pair<std::size_t, std::size_t>> rounded;
  for (std::size_t c = 0; c < columns.size(); ++c) {
    for_each_cell(columns[c], keys.columns, [&](const auto& cells, std::size_t i) {
      const Id id = columns[c].rules->id(cells, i);
      keys.data[c * keys.stride + i] = id.key;
      if (id.is_rounded && !rounded) rounded = {c, i};
    });
  }
  return rounded;
}

template <class Real>
void read_numbers(std::span<const Column> columns, bool logarithm, double missing,
                  MatrixView<Real> values) {
  check_shape("read", "the values", values, values.rows, columns.size());
  for (std::size_t c = 0; c < columns.size(); ++c) {
    for_each_cell(columns[c], values.rows, [&](const auto& cells, std::size_t i) {
      values.data[i * values.stride + c] =
          scaled<Real>(columns[c].rules->number(cells, i), logarithm, missing);
    });
  }
}

template void read_numbers(std::span<const Column>, bool, double, MatrixView<float>);
template void read_numbers(std::span<const Column>, bool, double, MatrixView<double>);

void read_labels(const Column& column, std::span<double> labels) {
  const auto* texts = std::get_if<TextCells>(&column.cells);
  for_each_cell(column, labels.size(), [&](const auto& cells, std::size_t i) {
    labels[i] = column.rules->number(cells, i).value_or(NAN);
    if (std::isfinite(labels[i])) return;
    const std::string_view text = texts == nullptr ? "" : trim((*texts)[i]);
    labels[i] = equals_any(text, {"yes", "t", "y"})  ? 1
                : equals_any(text, {"no", "f", "n"}) ? 0
                                                     : NAN;
  });
}

}  // namespace keyrow::data
