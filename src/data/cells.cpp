#include "keyrow/data/cells.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>

#include "base/error.h"
#include "base/parallel.h"
#include "base/shapes.h"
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

double signed_log(double x) {
  static const auto kSmall = [] {
    std::array<double, 1024> logs = {};
    for (std::size_t n = 0; n < logs.size(); ++n) logs[n] = std::log1p(n);
    return logs;
  }();
  if (x >= 0 && x < kSmall.size() && x == static_cast<int>(x)) return kSmall[static_cast<int>(x)];
  return std::copysign(std::log1p(std::abs(x)), x);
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

std::vector<Key> drop_missing(std::span<const Key> keys, std::span<std::int64_t> offsets,
                              Key missing, bool may_be_empty) {
  if (offsets.empty() || offsets[0] != 0 || !std::ranges::is_sorted(offsets) ||
      offsets.back() != std::ssize(keys)) {
    fail("read", "the offsets of bags must ascend from 0 to the number of keys");
  }
  std::vector<Key> kept;
  kept.reserve(keys.size());
  std::int64_t next = 0;
  for (std::int64_t& end : offsets.subspan(1)) {
    const std::size_t before = kept.size();
    for (; next < end; ++next) {
      if (keys[next] != missing) kept.push_back(keys[next]);
    }
    if (kept.size() == before && !may_be_empty) kept.push_back(missing);
    end = std::ssize(kept);
  }
  return kept;
}

template <class Real>
void read_numbers(std::span<const Column> columns, bool logarithm, double missing,
                  MatrixView<Real> values) {
  check_shape("read", "the values", values, values.rows, columns.size());
  constexpr double kTooLarge = std::is_same_v<Real, float> ? 0x1.ffffffp127 : INFINITY;
  for (std::size_t c = 0; c < columns.size(); ++c) {
    for_each_cell(columns[c], values.rows, [&](const auto& cells, std::size_t i) {
      const std::optional<double> number = columns[c].rules->number(cells, i);
      const double x = !number ? missing : logarithm ? signed_log(*number) : *number;
      const bool overflows = std::isfinite(x) && std::abs(x) >= kTooLarge;
      values.data[i * values.stride + c] = static_cast<Real>(overflows ? NAN : x);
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
