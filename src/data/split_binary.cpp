#include "data/split_binary.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "base/error.h"
#include "base/shapes.h"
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

void read_categorical(std::span<const BinaryColumn* const> columns, std::uint64_t first,
                      MatrixView<Key> keys) {
  check_shape("read", "the keys", keys, columns.size(), keys.columns);
  for (std::size_t c = 0; c < columns.size(); ++c) {
    columns[c]->read(first, std::span(keys.data + c * keys.stride, keys.columns));
  }
}

void read_binary_labels(const BinaryColumn& column, std::uint64_t first, std::span<float> labels) {
  column.read(first, labels);
  for (float& label : labels) label = label != 0 ? 1 : 0;
}

}  // namespace keyrow::data
