// Evicts from all sets of a step, with work in proportion to the step's ids. See victim_lists.h.
#pragma once

#include <cstdint>
#include <vector>

#include "cuda/key_set.h"
#include "cuda/tasks/eviction.h"

namespace keyrow::gpu {

class Evictions {
 public:
  struct Limits {
    std::uint64_t max_members;
    std::uint64_t oldest_kept;
    std::uint64_t horizon;    // No member was last used before it.
    std::uint64_t max_count;  // No member's count is higher.
    bool by_count;
  };

  explicit Evictions(const Call& call) : call_(call) {}

  // `view` is the set's with this step's clock, and `uses` a bound on the step's. These two take
  // all the memory that run() needs, and change no set.
  void add(KeySet& set, const SetView& view, const Limits& limits, std::uint64_t uses);
  void upload();

  void run();

 private:
  template <class Target>
  struct Launches {
    std::vector<Target> targets;
    std::size_t threads = 0;
    Buffer<Target> on_gpu;

    void add(Target target, std::size_t items);
  };
  struct Round : Launches<EvictionSet> {
    Buffer<Selection> selections;
  };
  struct Planned {
    KeySet* set;
    VictimLists lists;
  };
  struct NewCalendar {
    FileExpiries task;
    std::size_t capacity;
    std::size_t scratch_bytes;
    Buffer<std::byte> scratch;
  };

  void plan_expiry(const KeySet& set, const SetView& view, const Limits& limits,
                   std::uint64_t activity, ExpiryCalendar& calendar);
  void plan_selection(const KeySet& set, const SetView& view, const Limits& limits,
                      std::uint64_t activity, std::uint64_t excess, VictimLists& lists);
  void select(const Round& round) const;

  const Call& call_;
  std::vector<Planned> planned_;
  std::vector<NewCalendar> calendars_;
  Launches<ExpirySet> expiries_;
  std::vector<Round> rounds_;  // Run from the last. Round 0 evicts, and round n fills list n - 1.
  std::uint64_t rank_bounds_[kRankFields] = {0, 0, ~std::uint64_t{0}};
};

}  // namespace keyrow::gpu
