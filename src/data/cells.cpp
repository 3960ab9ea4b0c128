#include "data/cells.h"

#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/parallel.h"
#include "base/shapes.h"
#include "base/xxh64.h"
#include "keyrow/text.h"

namespace keyrow {
namespace {

constexpr std::size_t kCellGrain = 8192;

std::string_view trim(std::string_view text) {
  const auto is_space = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

std::optional<Key> plain_integer(std::string_view text) {
  Key value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc()) return std::nullopt;
  const std::size_t length = end - text.data();
  const std::size_t first_digit = text[0] == '-' ? 1 : 0;
  if (text[first_digit] == '0' && length > first_digit + 1) return std::nullopt;
  const std::string_view rest = text.substr(length);
  const bool zero_fraction =
      rest.starts_with(".0") && rest.find_first_not_of('0', 2) == std::string_view::npos;
  return rest.empty() || zero_fraction ? std::optional(value) : std::nullopt;
}

std::optional<double> finite_number(std::string_view text) {
  if (const auto integer = plain_integer(text)) return static_cast<double>(*integer);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool whole = error == std::errc() && end == text.data() + text.size();
  return whole && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

void check_sizes(std::span<const data::TextColumn> columns, std::size_t rows) {
  for (const data::TextColumn& column : columns) {
    if (column.size() != rows) fail("read", "a column has ", column.size(), " cells, not ", rows);
  }
}

}  // namespace

Key hash_key(std::string_view text) {
  text = trim(text);
  const std::optional<Key> integer = plain_integer(text);
  return integer ? *integer : static_cast<Key>(xxh64(text));
}

namespace data {

TextColumn::TextColumn(IntView offsets, std::string_view bytes) : offsets_(offsets), bytes_(bytes) {
  bool valid = offsets.size() > 0 && offsets[0] >= 0 &&
               offsets[offsets.size() - 1] <= static_cast<std::int64_t>(bytes.size());
  for (std::size_t i = 1; i < offsets.size(); ++i) valid &= offsets[i - 1] <= offsets[i];
  if (!valid) fail("read", "a text column's offsets must ascend within its bytes");
}

void read_keys(std::span<const TextColumn> columns, MatrixView<Key> keys) {
  check_shape("read", "the keys", keys, columns.size(), keys.columns);
  check_sizes(columns, keys.columns);
  if (columns.empty()) return;
  parallel_ranges(keys.columns, kCellGrain / keys.rows, [&](std::size_t begin, std::size_t end) {
    for (std::size_t c = 0; c < columns.size(); ++c) {
      for (std::size_t i = begin; i < end; ++i) {
        keys.data[c * keys.stride + i] = hash_key(columns[c][i]);
      }
    }
  });
}

std::optional<Cell> read_log_counts(std::span<const TextColumn> columns, MatrixView<float> values) {
  check_shape("read", "the values", values, values.rows, columns.size());
  check_sizes(columns, values.rows);
  if (columns.empty()) return std::nullopt;
  parallel_ranges(values.rows, kCellGrain / columns.size(),
                  [&](std::size_t begin, std::size_t end) {
                    for (std::size_t i = begin; i < end; ++i) {
                      for (std::size_t c = 0; c < columns.size(); ++c) {
                        const std::string_view text = trim(columns[c][i]);
                        const double x = text.empty() ? 0 : finite_number(text).value_or(NAN);
                        values.data[i * values.stride + c] =
                            static_cast<float>(std::copysign(std::log(1 + std::abs(x)), x));
                      }
                    }
                  });
  for (std::size_t i = 0; i < values.rows; ++i) {
    for (std::size_t c = 0; c < columns.size(); ++c) {
      if (std::isnan(values.data[i * values.stride + c])) return Cell{i, c};
    }
  }
  return std::nullopt;
}

std::optional<std::size_t> read_labels(const TextColumn& column, std::span<float> labels) {
  check_sizes({&column, 1}, labels.size());
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const Key label = plain_integer(trim(column[i])).value_or(-1);
    if (label != 0 && label != 1) return i;
    labels[i] = static_cast<float>(label);
  }
  return std::nullopt;
}

}  // namespace data
}  // namespace keyrow
