#include "base/xxh64.h"

#include <array>
#include <bit>
#include <cstring>

namespace keyrow {
namespace {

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

std::uint64_t absorb(std::uint64_t lane, std::uint64_t word) {
  return std::rotl(lane + word * kPrime2, 31) * kPrime1;
}

using Lanes = std::array<std::uint64_t, 4>;
constexpr Lanes kFirstLanes = {kPrime1 + kPrime2, kPrime2, 0, 0 - kPrime1};

Lanes absorb_stripes(Lanes lanes, std::string_view& bytes) {
  while (bytes.size() >= 32) {
    for (std::uint64_t& lane : lanes) {
      lane = absorb(lane, take<std::uint64_t>(bytes));
      asm("" : "+r"(lane));  // Vector units multiply 64-bit numbers more slowly.
    }
  }
  return lanes;
}

std::uint64_t merge(const Lanes& lanes) {
  std::uint64_t hash = std::rotl(lanes[0], 1) + std::rotl(lanes[1], 7) + std::rotl(lanes[2], 12) +
                       std::rotl(lanes[3], 18);
  for (const std::uint64_t lane : lanes) hash = (hash ^ absorb(0, lane)) * kPrime1 + kPrime4;
  return hash;
}

std::uint64_t finish(std::uint64_t hash, std::string_view bytes) {
  while (bytes.size() >= 8) {
    hash = std::rotl(hash ^ absorb(0, take<std::uint64_t>(bytes)), 27) * kPrime1 + kPrime4;
  }
  if (bytes.size() >= 4) {
    hash = std::rotl(hash ^ take<std::uint32_t>(bytes) * kPrime1, 23) * kPrime2 + kPrime3;
  }
  while (!bytes.empty()) hash = std::rotl(hash ^ take<std::uint8_t>(bytes) * kPrime5, 11) * kPrime1;
  hash = (hash ^ (hash >> 33)) * kPrime2;
  hash = (hash ^ (hash >> 29)) * kPrime3;
  return hash ^ (hash >> 32);
}

}  // namespace

std::uint64_t xxh64(std::string_view bytes) {
  std::uint64_t hash = bytes.size();
  hash += bytes.size() >= 32 ? merge(absorb_stripes(kFirstLanes, bytes)) : kPrime5;
  return finish(hash, bytes);
}

Xxh64::Xxh64() : lanes_(kFirstLanes) {}

void Xxh64::add(std::string_view bytes) {
  const std::size_t held = size_ % rest_.size();
  size_ += bytes.size();
  if (held > 0) {
    bytes.remove_prefix(bytes.copy(rest_.data() + held, rest_.size() - held));
    if (bytes.empty() && size_ % rest_.size() != 0) return;
    std::string_view stripe(rest_.data(), rest_.size());
    lanes_ = absorb_stripes(lanes_, stripe);
  }
  lanes_ = absorb_stripes(lanes_, bytes);
  bytes.copy(rest_.data(), rest_.size());
}

std::uint64_t Xxh64::value() const {
  return finish(size_ + (size_ >= 32 ? merge(lanes_) : kPrime5),
                {rest_.data(), size_ % rest_.size()});
}

}  // namespace keyrow
