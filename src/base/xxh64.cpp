#include "base/xxh64.h"

namespace keyrow {
namespace xxh {
namespace {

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

}  // namespace
}  // namespace xxh

std::uint64_t xxh64(std::string_view bytes) {
  std::uint64_t hash = bytes.size();
  hash +=
      bytes.size() >= 32 ? xxh::merge(xxh::absorb_stripes(xxh::kFirstLanes, bytes)) : xxh::kPrime5;
  return xxh::finish(hash, bytes);
}

Xxh64::Xxh64() : lanes_(xxh::kFirstLanes) {}

void Xxh64::add(std::string_view bytes) {
  const std::size_t held = size_ % rest_.size();
  size_ += bytes.size();
  if (held > 0) {
    bytes.remove_prefix(bytes.copy(rest_.data() + held, rest_.size() - held));
    if (bytes.empty() && size_ % rest_.size() != 0) return;
    std::string_view stripe(rest_.data(), rest_.size());
    lanes_ = xxh::absorb_stripes(lanes_, stripe);
  }
  lanes_ = xxh::absorb_stripes(lanes_, bytes);
  bytes.copy(rest_.data(), rest_.size());
}

std::uint64_t Xxh64::value() const {
  return xxh::finish(size_ + (size_ >= 32 ? xxh::merge(lanes_) : xxh::kPrime5),
                     {rest_.data(), size_ % rest_.size()});
}

}  // namespace keyrow
