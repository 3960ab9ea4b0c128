// The fields of the requests between Workers: 64-bit words, and texts behind their lengths.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace keyrow::shard {

enum class RequestKind : std::uint8_t { kPing, kRows, kPiece };

// Of a request's keys or bytes. With its other fields, it stays below 4 MB.
inline constexpr std::size_t kMaxPieceBytes = 3 << 20;

class WireWriter {
 public:
  template <class T>
  WireWriter& word(T value) {
    const auto wide = static_cast<std::int64_t>(value);
    return values(std::span(&wide, 1));
  }
  WireWriter& text(std::string_view text) { return word(text.size()).values(std::span(text)); }
  template <class T>
  WireWriter& values(std::span<T> values) {
    if (!values.empty())
      bytes_.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    return *this;
  }
  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

// Throws std::invalid_argument where the bytes are not what is asked for.
class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : rest_(bytes) {}

  static void require(bool condition) {
    if (!condition) fail("workers", "a message is not one of this version of Keyrow");
  }

  bool at_end() const { return rest_.empty(); }
  std::uint64_t word() {
    std::uint64_t value = 0;
    std::memcpy(&value, take(1, sizeof(value)).data(), sizeof(value));
    return value;
  }
  std::string_view text() { return take(word(), 1); }
  // Appends `count` groups of `width` values.
  template <class T>
  void append_to(std::vector<T>& values, std::uint64_t count, std::size_t width = 1) {
    const std::string_view bytes = take(count, width * sizeof(T));
    if (bytes.empty()) return;
    values.resize(values.size() + count * width);
    std::memcpy(values.data() + values.size() - count * width, bytes.data(), bytes.size());
  }

 private:
  std::string_view take(std::uint64_t count, std::size_t size) {
    require(count <= rest_.size() / size);
    const std::string_view taken = rest_.substr(0, count * size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view rest_;
};

}  // namespace keyrow::shard
