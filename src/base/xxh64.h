// XXH64 with seed 0, after the xxHash specification.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace keyrow {

std::uint64_t xxh64(std::string_view bytes);

// The same, for bytes that come in pieces.
class Xxh64 {
 public:
  Xxh64();

  void add(std::string_view bytes);
  std::uint64_t value() const;
  std::uint64_t size() const { return size_; }

 private:
  std::array<std::uint64_t, 4> lanes_;
  std::array<char, 32> rest_ = {};
  std::uint64_t size_ = 0;
};

}  // namespace keyrow
