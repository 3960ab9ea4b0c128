#include "keyrow/data/split_binary.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "base/error.h"
#include "math/half.h"

namespace keyrow::data {
namespace {

enum class Half : std::uint16_t {};

// Four at a time, which every processor can do.
struct FourLanes {
  using F [[gnu::vector_size(16)]] = float;
  using U [[gnu::vector_size(16)]] = std::uint32_t;
  using Signed [[gnu::vector_size(16)]] = std::int32_t;
  using Halves [[gnu::vector_size(8)]] = std::uint16_t;

  static F to_float(U x) { return __builtin_convertvector(__builtin_bit_cast(Signed, x), F); }
  static U bits(F x) { return __builtin_bit_cast(U, x); }
  static F from_bits(U x) { return __builtin_bit_cast(F, x); }
};

template <class T>
void widen(const Half* halves, std::span<T> values) {
  std::size_t i = 0;
  for (; std::is_same_v<T, float> && i + 4 <= values.size(); i += 4) {
    FourLanes::Halves four;
    std::memcpy(&four, halves + i, sizeof four);
    const FourLanes::F wide =
        math::Float16::widen<FourLanes>(__builtin_convertvector(four, FourLanes::U));
    std::memcpy(&values[i], &wide, sizeof wide);
  }
  for (; i < values.size(); ++i) {
    values[i] =
        static_cast<T>(math::Float16::widen<math::Scalar>(static_cast<std::uint32_t>(halves[i])));
  }
}

template <class Stored, class T>
void widen(const Stored* stored, std::span<T> values) {
  std::transform(stored, stored + values.size(), values.begin(),
                 [](Stored x) { return static_cast<T>(x); });
}

void check_finite(const BinaryColumn& column, std::uint64_t first, std::span<const float> values,
                  std::size_t width) {
  const auto is_bad = [](float x) { return (math::Scalar::bits(x) & 0x7f800000) == 0x7f800000; };
  std::uint32_t any = 0;
  for (const float x : values) any |= is_bad(x) ? 1 : 0;
  if (any == 0) return;
  const std::size_t at = std::ranges::find_if(values, is_bad) - values.begin();
  fail("read", column.path().string(), ", row ", first + at / width + 1, ", column ",
       at % width + 1, ": ", values[at], " is not a finite number");
}

[[noreturn]] void unreadable(const std::filesystem::path& path) {
  throw std::system_error(errno, std::generic_category(), path.string() + ": cannot read it");
}

}  // namespace

BinaryColumn::BinaryColumn(std::filesystem::path path, std::string dtype)
    : path_(std::move(path)),
      dtype_(std::move(dtype)),
      descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) unreadable(path_);
}

BinaryColumn::~BinaryColumn() { close(descriptor_); }

template <class Stored, class T>
void BinaryColumn::read_as(std::uint64_t first, std::span<T> values) const {
  std::array<Stored, (32 << 10) / sizeof(Stored)> chunk;
  while (!values.empty()) {
    const std::size_t wanted = std::min(chunk.size(), values.size()) * sizeof(Stored);
    const ssize_t bytes = pread(descriptor_, chunk.data(), wanted, first * sizeof(Stored));
    if (bytes < 0 && errno == EINTR) continue;
    if (bytes < 0) unreadable(path_);
    const std::size_t count = bytes / sizeof(Stored);
    if (count == 0) fail("read", path_.string(), " became shorter while it was being read");
    widen(chunk.data(), values.first(count));
    values = values.subspan(count);
    first += count;
  }
}

template <class T>
void BinaryColumn::read(std::uint64_t first, std::span<T> values) const {
  if (dtype_ == "i1") return read_as<std::int8_t>(first, values);
  if (dtype_ == "i2") return read_as<std::int16_t>(first, values);
  if (dtype_ == "i4") return read_as<std::int32_t>(first, values);
  if (dtype_ == "i8") return read_as<std::int64_t>(first, values);
  if (dtype_ == "u1" || dtype_ == "b1") return read_as<std::uint8_t>(first, values);
  if (dtype_ == "u2") return read_as<std::uint16_t>(first, values);
  if (dtype_ == "u4") return read_as<std::uint32_t>(first, values);
  if (dtype_ == "u8") return read_as<std::uint64_t>(first, values);
  if constexpr (std::is_same_v<T, float>) {
    if (dtype_ == "f2") return read_as<Half>(first, values);
    if (dtype_ == "f4") return read_as<float>(first, values);
    if (dtype_ == "f8") return read_as<double>(first, values);
  }
  fail("read", path_.string(), " cannot have the dtype ", dtype_);
}

template void BinaryColumn::read(std::uint64_t, std::span<float>) const;
template void BinaryColumn::read(std::uint64_t, std::span<Key>) const;

void read_batch(std::span<const BinaryColumn* const> columns, std::uint64_t first,
                const BinaryBatch& batch) {
  const std::size_t rows = batch.labels.size();
  if (rows == 0) return;
  const std::size_t width = batch.dense.size() / rows;
  const std::size_t features = batch.keys.size() / rows;
  if (columns.size() != (width > 0 ? 2 : 1) + features)
    fail("read", "the batch does not fit its ", columns.size(), " files");
  columns[0]->read(first, batch.labels);
  for (float& label : batch.labels) label = label != 0 ? 1 : 0;
  if (width > 0) {
    columns[1]->read(first * width, batch.dense);
    if (batch.must_be_finite) check_finite(*columns[1], first, batch.dense, width);
  }
  for (std::size_t f = 0; f < features; ++f) {
    columns.last(features)[f]->read(first, batch.keys.subspan(f * rows, rows));
  }
  std::ranges::fill(batch.lengths, 1);
}

}  // namespace keyrow::data
