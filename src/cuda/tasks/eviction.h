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
  bool selects;
  bool searching;
};

// See victim_lists.h. Its words are its size, the set's inserts when it was filled, and its
// members.
struct ShortlistView {
  static constexpr std::size_t kHeaderWords = 2;
  std::uint64_t* words = nullptr;

  KEYROW_INLINE List<std::uint64_t> list() const { return {words + kHeaderWords, words}; }
  KEYROW_INLINE std::uint64_t& first_join() const { return words[1]; }
};

// Selects from a shortlist and the members that have joined since, or else from all members. The
// selected ones fill another shortlist, or else are evicted.
struct EvictionSet {
  std::size_t first = 0;
  SetView set;
  std::uint32_t capacity;
  std::uint32_t threads = 0;  // A thread takes every `threads`-th member.
  ShortlistView from = {};
  ShortlistView to = {};
  std::uint64_t wanted;   // The members to list, or else to keep.
  std::uint64_t horizon;  // No member was last used before it.
  bool by_count;
  Selection* selection = nullptr;
};

// A counting sort of the members by the step in which they expire.
struct FileExpiries {
  const Usage* usage;
  std::uint32_t* starts;
  RowId* rows;
  std::uint64_t oldest_kept;
  std::uint32_t steps;
};
struct CountExpiries : FileExpiries {};
struct ListExpiries : FileExpiries {};

// Looks at rows[due[0]] up to rows[due[1]], or else at all members.
struct ExpirySet {
  std::size_t first = 0;
  SetView set;
  std::uint32_t capacity;
  std::uint32_t threads = 0;
  std::uint64_t oldest_kept;
  const std::uint32_t* due = nullptr;
  const RowId* rows = nullptr;
};

struct EvictExpired {
  Runs<ExpirySet> targets;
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
struct TakeSelected {
  Runs<EvictionSet> targets;
};

}  // namespace keyrow::gpu
