#include "serve/row_encoding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <span>

#include "base/error.h"
#include "base/parallel.h"
#include "math/half.h"

namespace keyrow::serve {
namespace {

constexpr std::array<std::string_view, 4> kRowFormatNames = {"float32", "float16", "int8", "int4"};

std::uint16_t to_float16(float value) { return math::Float16::nearest<math::Scalar>(value); }
float from_float16(std::uint16_t bits) {
  return math::Float16::widen<math::Scalar>(std::uint32_t{bits});
}

template <class T>
char* put_value(char* to, T value) {
  std::memcpy(to, &value, sizeof value);
  return to + sizeof value;
}

// Rounds to nearest, ties to even: the sum's last digit is 1.
std::uint8_t nearest_code(float value) {
  return std::bit_cast<std::uint32_t>(value + 0x1p23F) & 0xff;
}

// These three return whether the format can hold the values. The arithmetic is FBGEMM's.

bool encode_float16(std::span<const float> values, char* to) {
  unsigned overflows = 0;
  for (const float value : values) {
    overflows |= std::abs(value) >= 65'520.0F ? 1 : 0;
    to = put_value(to, to_float16(value));
  }
  return overflows == 0;
}

std::pair<float, float> least_and_most(std::span<const float> values) {
  float least = values[0];
  float most = values[0];
  for (const float value : values) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
  return {least, most};
}

bool encode_int8(std::span<const float> values, char* to) {
  const auto [least, most] = least_and_most(values);
  const float range = most - least;
  const float scale = range / 255;
  const float inverse = 255 / (range + 1e-8F);
  to = put_value(put_value(to, scale), least);
  for (const float value : values) to = put_value(to, nearest_code((value - least) * inverse));
  return std::isfinite(255 * scale + least);
}

bool encode_int4(std::span<const float> values, char* to) {
  const auto [least, most] = least_and_most(values);
  const float bias = from_float16(to_float16(least));
  float scale = from_float16(to_float16((most - bias) / 15));
  if (!std::isfinite(scale)) return false;
  if (scale == 0) scale = 1;
  const float inverse = 1 / scale;
  to = put_value(put_value(to, to_float16(scale)), to_float16(bias));
  const auto code = [&](std::size_t i) {
    return nearest_code(std::clamp((values[i] - bias) * inverse, 0.0F, 15.0F));
  };
  const std::size_t pairs = values.size() / 2;
  for (std::size_t i = 0; i < pairs; ++i)
    to[i] = static_cast<char>(code(2 * i) | code(2 * i + 1) << 4);
  if (values.size() % 2 != 0) to[pairs] = static_cast<char>(code(2 * pairs));
  return true;
}

std::size_t encoded_bytes(RowFormat format, std::size_t columns) {
  if (columns == 0) return 0;
  if (format == RowFormat::kInt8) return 8 + columns;
  if (format == RowFormat::kInt4) return 4 + divide_up(columns, 2);
  return columns * (format == RowFormat::kFloat16 ? 2 : 4);
}

}  // namespace

std::string_view name_of(RowFormat format) {
  return kRowFormatNames.at(static_cast<std::size_t>(format));
}

RowFormat row_format_named(std::string_view name) {
  const auto* found = std::ranges::find(kRowFormatNames, name);
  if (found == kRowFormatNames.end())
    fail("export", "dtype = '", name.substr(0, 40), "' must be float32, float16, int8 or int4");
  return static_cast<RowFormat>(found - kRowFormatNames.begin());
}

void check_spec(const TableSpec& spec) {
  if (spec.name.empty()) fail("export", "a table's name is empty");
  if (spec.dim == 0 || spec.dim > kMaxExportedDim) {
    fail("export", "the dim of table '", spec.name, "' is ", spec.dim, ", and must be 1 to ",
         kMaxExportedDim);
  }
  if (spec.exact_columns > spec.dim) {
    fail("export", "table '", spec.name, "' has ", spec.exact_columns, " exact columns of ",
         spec.dim);
  }
}

std::size_t record_bytes(const TableSpec& spec) {
  return sizeof(Key) + 4 * spec.exact_columns +
         round_up(encoded_bytes(spec.format, spec.dim - spec.exact_columns), 4);
}

bool have_same_records(const TableSpec& a, const TableSpec& b) {
  return a.dim == b.dim && a.format == b.format && a.exact_columns == b.exact_columns;
}

void encode_record(const TableSpec& spec, Key key, const float* row, char* record) {
  unsigned not_finite = 0;
  for (std::size_t i = 0; i < spec.dim; ++i) not_finite |= std::isfinite(row[i]) ? 0 : 1;
  if (not_finite != 0)
    fail("export", "the row of key ", key, " in table '", spec.name, "' is not finite");

  std::memset(record + record_bytes(spec) - 4, 0, 4);  // Any padding lies here.
  const std::size_t exact = spec.format == RowFormat::kFloat32 ? spec.dim : spec.exact_columns;
  char* const to = put_value(record, key);
  std::memcpy(to, row, 4 * exact);
  if (exact == spec.dim) return;
  const auto encode = spec.format == RowFormat::kFloat16 ? encode_float16
                      : spec.format == RowFormat::kInt8  ? encode_int8
                                                         : encode_int4;
  if (!encode({row + exact, row + spec.dim}, to + 4 * exact)) {
    fail("export", "the row of key ", key, " in table '", spec.name, "' has values too large for ",
         name_of(spec.format), "; export it as float32");
  }
}

void encode_tombstone(const TableSpec& spec, Key key, char* record) {
  std::memset(record, 0, record_bytes(spec));
  put_value(put_value(record, key), ~std::uint32_t{0});
}

}  // namespace keyrow::serve
