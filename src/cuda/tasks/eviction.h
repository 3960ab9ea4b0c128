// The arguments of the kernels that evict by age and by rank.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/views.h"

namespace keyrow::gpu {

// Members are evicted in the order of their ranks: three numbers, compared in turn.
constexpr int kRankFields = 3;

// The search for the rank up to which members are evicted, a byte at a time from the top.
struct Selection {
  static constexpr int kCopies = 16;
  std::uint32_t histogram[kCopies][256];
  std::uint32_t totals[256];
  std::uint64_t arrivals;
  std::uint64_t wanted;  // Among the members that match `prefix` where `mask` is set.
  std::uint64_t prefix[kRankFields];
  std::uint64_t mask[kRankFields];
  bool evicts;
  bool searching;
};

struct EvictionSet {
  std::size_t first;
  SetView set;
  std::uint32_t capacity;
  std::uint32_t threads;  // A thread takes every `threads`-th member.
  std::uint64_t max_members;
  std::uint64_t oldest_kept;
  std::uint64_t horizon;  // No member was last used before it.
  bool by_count;
  Selection* selection;
};

struct EvictExpired {
  Runs<EvictionSet> targets;
};
struct StartSelection {
  const EvictionSet* targets;
};
struct RankByte {
  Runs<EvictionSet> targets;
  int field;
  int bit;
};
struct CountRanks : RankByte {};
struct ChooseByte : RankByte {};  // 256 threads for each set.
struct EvictSelected {
  Runs<EvictionSet> targets;
};

}  // namespace keyrow::gpu
