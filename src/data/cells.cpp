#include "data/cells.h"

#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/parallel.h"
#include "base/shapes.h"
#include "data/text.h"
#include "keyrow/text.h"

namespace keyrow::data {
namespace {

void check_sizes(std::span<const TextColumn> columns, std::size_t rows) {
  for (const TextColumn& column : columns) {
    if (column.size() != rows) fail("read", "a column has ", column.size(), " cells, not ", rows);
  }
}

Key id_of(std::string_view text, Decimal decimal) {
  text = trim(text);
  if (is_missing(text)) return hash_key("");
  if (decimal == Decimal::kComma && text.ends_with('0')) {  // 5,0 is how such a file writes 5.0.
    const std::size_t comma = text.find_last_not_of('0');
    if (comma != std::string_view::npos && text[comma] == ',') {
      if (const std::optional<Key> integer = plain_integer(text.substr(0, comma))) return *integer;
    }
  }
  return hash_key(text);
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

TextColumn::TextColumn(IntView offsets, std::string_view bytes, Decimal decimal)
    : offsets_(offsets), bytes_(bytes), decimal_(decimal) {
  bool valid = offsets.size() > 0 && offsets[0] >= 0 &&
               offsets[offsets.size() - 1] <= static_cast<std::int64_t>(bytes.size());
  for (std::size_t i = 1; i < offsets.size(); ++i) valid &= offsets[i - 1] <= offsets[i];
  if (!valid) fail("read", "a text column's offsets must ascend within its bytes");
}

void read_keys(const TextColumn& column, std::span<Key> keys) {
  check_sizes({&column, 1}, keys.size());
  parallel_ranges(keys.size(), 8192, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) keys[i] = hash_key(column[i]);
  });
}

std::vector<std::size_t> read_ids(std::span<const TextColumn> columns, MatrixView<Key> keys) {
  check_shape("read", "the keys", keys, columns.size(), keys.columns);
  check_sizes(columns, keys.columns);
  std::vector<std::size_t> with_bags;
  for (std::size_t c = 0; c < columns.size(); ++c) {
    if (columns[c].all().find('|') != std::string_view::npos) with_bags.push_back(c);
    for (std::size_t i = 0; i < keys.columns; ++i)
      keys.data[c * keys.stride + i] = id_of(columns[c][i], columns[c].decimal());
  }
  return with_bags;
}

std::vector<Key> read_bags(const TextColumn& column, bool may_be_empty,
                           std::span<std::int64_t> ends) {
  check_sizes({&column, 1}, ends.size());
  std::vector<Key> keys;
  for (std::size_t i = 0; i < ends.size(); ++i) {
    const std::size_t before = keys.size();
    for (std::string_view rest = column[i]; !rest.empty();) {
      const std::string_view item = rest.substr(0, rest.find('|'));
      if (!is_missing(trim(item))) keys.push_back(id_of(item, column.decimal()));
      rest.remove_prefix(std::min(item.size() + 1, rest.size()));
    }
    if (keys.size() == before && !may_be_empty) keys.push_back(hash_key(""));
    ends[i] = static_cast<std::int64_t>(keys.size());
  }
  return keys;
}

template <class Real>
void read_numbers(std::span<const TextColumn> columns, bool logarithm, MatrixView<Real> values) {
  check_shape("read", "the values", values, values.rows, columns.size());
  check_sizes(columns, values.rows);
  for (std::size_t c = 0; c < columns.size(); ++c) {
    for (std::size_t i = 0; i < values.rows; ++i) {
      const std::string_view text = trim(columns[c][i]);
      double x = is_missing(text) ? 0 : read_number(text, columns[c].decimal());
      if (logarithm) x = signed_log(x);
      const bool overflows = std::isfinite(x) && std::abs(x) > std::numeric_limits<Real>::max();
      values.data[i * values.stride + c] = static_cast<Real>(overflows ? NAN : x);
    }
  }
}

template void read_numbers(std::span<const TextColumn>, bool, MatrixView<float>);
template void read_numbers(std::span<const TextColumn>, bool, MatrixView<double>);

void read_labels(const TextColumn& column, std::span<float> labels) {
  check_sizes({&column, 1}, labels.size());
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const std::string_view text = trim(column[i]);
    double label = read_number(text, column.decimal());
    if (std::isnan(label) && equals_any(text, {"true", "yes", "t", "y"})) label = 1;
    if (std::isnan(label) && equals_any(text, {"false", "no", "f", "n"})) label = 0;
    labels[i] = label == 0 ? 0 : std::abs(label) == 1 ? static_cast<float>(label) : NAN;
  }
}

}  // namespace keyrow::data
