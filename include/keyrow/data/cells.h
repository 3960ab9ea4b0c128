// Turns whole columns into keys, numbers and labels. Only read_keys() uses more than one thread.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <utility>

#include "keyrow/arrays.h"
#include "keyrow/data/column.h"

namespace keyrow::data {

// hash_key() of each cell.
void read_keys(const TextCells& cells, std::span<Key> keys);

// Writes column c to row c of `keys`. Returns the column and the cell of the first id that has lost
// digits to floating-point rounding, if there is one.
std::optional<std::pair<std::size_t, std::size_t>> read_ids(std::span<const Column> columns,
                                                            MatrixView<Key> keys);

// A missing cell gives `missing`, a bad one NaN and an ambiguous one infinity. With `logarithm`, a
// number x becomes sign(x) * ln(1 + |x|), which brings counts of any size into a range that a
// network can learn from.
template <class Real>
void read_numbers(std::span<const Column> columns, bool logarithm, double missing,
                  MatrixView<Real> values);

// Gives a cell's number, 1 or 0 for yes or no, and NaN for anything else.
void read_labels(const Column& column, std::span<double> labels);

}  // namespace keyrow::data
