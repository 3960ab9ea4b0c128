// XXH64 with seed 0, after the xxHash specification.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace keyrow {

namespace xxh {

static_assert(std::endian::native == std::endian::little);

constexpr std::uint64_t kPrime1 = 0x9E3779B185EBCA87;
constexpr std::uint64_t kPrime2 = 0xC2B2AE3D27D4EB4F;
constexpr std::uint64_t kPrime3 = 0x165667B19E3779F9;
constexpr std::uint64_t kPrime4 = 0x85EBCA77C2B2AE63;
constexpr std::uint64_t kPrime5 = 0x27D4EB2F165667C5;

template <class Word>
std::uint64_t take(std::string_view& bytes) {
  Word word;
  std::memcpy(&word, bytes.data(), sizeof word);
  bytes.remove_prefix(sizeof word);
  return word;
}

inline std::uint64_t absorb(std::uint64_t lane, std::uint64_t word) {
  return std::rotl(lane + word * kPrime2, 31) * kPrime1;
}

inline std::uint64_t mix_word(std::uint64_t hash, std::string_view& bytes) {
  return std::rotl(hash ^ absorb(0, take<std::uint64_t>(bytes)), 27) * kPrime1 + kPrime4;
}

inline std::uint64_t avalanche(std::uint64_t hash) {
  hash = (hash ^ (hash >> 33)) * kPrime2;
  hash = (hash ^ (hash >> 29)) * kPrime3;
  return hash ^ (hash >> 32);
}

inline std::uint64_t finish(std::uint64_t hash, std::string_view bytes) {
  while (bytes.size() >= 8) hash = mix_word(hash, bytes);
  if (bytes.size() >= 4) {
    hash = std::rotl(hash ^ take<std::uint32_t>(bytes) * kPrime1, 23) * kPrime2 + kPrime3;
  }
  while (!bytes.empty()) hash = std::rotl(hash ^ take<std::uint8_t>(bytes) * kPrime5, 11) * kPrime1;
  return avalanche(hash);
}

}  // namespace xxh

std::uint64_t xxh64(std::string_view bytes);

// The same, for a loop over texts of 8 to 31 bytes. It takes any other too.
inline std::uint64_t xxh64_inline(std::string_view bytes) {
  if (bytes.size() < 8 || bytes.size() >= 32) return xxh64(bytes);
  const std::uint64_t start = bytes.size() + xxh::kPrime5;
  const std::uint64_t hash = xxh::mix_word(start, bytes);
  return bytes.empty() ? xxh::avalanche(hash) : xxh::finish(hash, bytes);
}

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
