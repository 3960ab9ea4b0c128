// Reads the commonest cells eight bytes at a time, without a branch for each character.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace keyrow::data {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t kWordBytes = 8;

inline std::uint64_t word_at(const char* bytes) {
  std::uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

// Tells hexadecimal ids and words from integers: their first eight bytes have a letter, and neither
// a point nor a sign.
inline bool starts_like_a_word(std::string_view text) {
  if (text.size() < kWordBytes) return false;
  const std::uint64_t start = word_at(text.data());
  return (start & 0xc0c0c0c0c0c0c0c0) != 0 && (~start & ~start >> 2 & 0x1010101010101010) == 0;
}

// A cell of up to eight bytes, as decimal digits. Eight bytes must be readable from its start.
class ShortDigits {
 public:
  explicit ShortDigits(std::string_view cell) {
    const std::size_t half = 4 * (kWordBytes - cell.size());  // One shift cannot be of 64 bits.
    digits_ = (word_at(cell.data()) ^ 0x3030303030303030) << half << half;
  }

  // An empty cell is valid too, and has the value 0.
  bool is_valid() const {
    return (((digits_ + 0x7676767676767676) | digits_) & 0x8080808080808080) == 0;
  }

  // Joins neighbours into groups of two, four and eight digits.
  std::uint32_t value() const {
    const std::uint64_t twos = (digits_ * (10 * 0x100 + 1) >> 8) & 0x00ff00ff00ff00ff;
    const std::uint64_t fours = (twos * (100 * 0x10000 + 1) >> 16) & 0x0000ffff0000ffff;
    return static_cast<std::uint32_t>(fours * (10000 * 0x100000000 + 1) >> 32);
  }

 private:
  std::uint64_t digits_;
};

}  // namespace keyrow::data
