// What lets a step evict without reading every member of a set. A member's rank and its last use
// only rise, so lists that were made some steps ago still hold all that are due.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "cuda/pool.h"
#include "cuda/views.h"

namespace keyrow::gpu {

// The `length` members of the lowest ranks when it was filled.
//
// Each use of a member, and each member that joins and so pushes one out, takes at most one of them
// off the list. The host's bound on those is the set's activity. Until that passes `deadline`, the
// victims of any step are in the list or have joined since.
struct Shortlist {
  std::shared_ptr<const Buffer<std::uint64_t>> words;  // See ShortlistView.
  std::size_t length = 0;
  std::uint64_t deadline = 0;
};

// The members by the step in which they expire, unless they are used before it.
struct ExpiryCalendar {
  std::shared_ptr<const Buffer<std::uint32_t>> starts;  // For each step, and one more.
  std::shared_ptr<const Buffer<std::uint32_t>> rows;
  std::uint64_t oldest_kept = 0;  // In its first step.
  std::uint32_t steps = 0;
};

// Copies share their memory, so that a step can plan on a copy and then fail.
struct VictimLists {
  std::vector<Shortlist> shortlists;  // The shortest first. Each is filled from the next.
  std::shared_ptr<const Buffer<std::uint64_t>> joins;  // As long as the last of them.
  ExpiryCalendar calendar;
  // Bounds on all so far, as of the last step. Their sum is the activity.
  std::uint64_t uses = 0;
  std::uint64_t inserts = 0;

  std::uint64_t activity() const { return uses + inserts; }

  void show_joins_in(SetView& view) const {
    view.joins = joins ? joins->data() : nullptr;
    view.join_count = joins ? shortlists.back().length : 0;
  }
};

}  // namespace keyrow::gpu
