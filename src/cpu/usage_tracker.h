// How often and how recently each key of a set was used, and which to evict next.
//
// The caller gives each member an id. Eviction goes by count (for LFU), then last step, then
// whether it was ever used, then key, so it never depends on those ids. Recording a use takes
// constant time, and finding a victim at most logarithmic time, both amortised: nothing scans the
// set at each step.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/region.h"
#include "cpu/key_index.h"

namespace keyrow::cpu {

struct Limits {
  std::optional<std::uint64_t> size;
  Eviction eviction;
  std::optional<std::uint64_t> age;

  bool any() const { return size || age; }
};

struct Member {
  Key key;
  RowId id;
};

class UsageTracker {
 public:
  struct Usage {
    Key key;
    std::uint64_t count;
    std::uint64_t last;  // The step of the latest use.
    std::size_t place;   // The position of its valid entry in the queue; 0 if it is not a member.
  };

  explicit UsageTracker(const Limits& limits) : limits_(limits) {}

  std::size_t bytes() const;
  const Usage& operator[](RowId id) const { return usage_.data<Usage>()[id]; }

  // Makes room for members below `id_end`. No other call allocates.
  void reserve(std::size_t id_end);

  // Over all calls of add() and touch(), `step` must never fall.
  void add(Member member, std::uint64_t count, std::uint64_t step) noexcept;
  void touch(RowId id, std::uint64_t step, std::uint64_t times) noexcept {
    Usage& usage = at(id);
    usage.count += times;
    if (usage.last == step) return;
    usage.last = step;
    enqueue(id);
  }
  void remove(RowId id) noexcept {
    at(id).place = 0;
    --size_;
  }

  // For loading: sets a member's count and last step, in any order. reorder() must come before the
  // next trim().
  void overwrite(RowId id, std::uint64_t count, std::uint64_t last) noexcept {
    at(id).count = count;
    at(id).last = last;
  }
  void reorder() noexcept;

  // Removes members that are over the limits at this step, until `victims` is full. Returns those.
  std::span<Member> trim(std::uint64_t step, std::span<Member> victims) noexcept;

 private:
  struct Priority;

  Usage& at(RowId id) { return usage_.data<Usage>()[id]; }
  bool keeps_queue() const { return limits_.age || (limits_.size && !keeps_heap()); }
  bool keeps_heap() const { return limits_.size && limits_.eviction == Eviction::kLfu; }
  std::size_t max_entries() const { return 2 * id_end_ + 64; }
  RowId next_victim(std::uint64_t step) noexcept;

  void enqueue(RowId id) noexcept;
  RowId entry(std::size_t place) const noexcept;
  RowId oldest() noexcept;
  void order_oldest(std::size_t wanted) noexcept;

  void push_priority(RowId id) noexcept;
  void rebuild_heap() noexcept;
  RowId rarest() noexcept;

  Limits limits_;
  Region usage_;
  std::size_t id_end_ = 0;  // Above the highest member so far.
  std::size_t size_ = 0;

  // Ids in the order of their last use. A use appends an entry, which makes the earlier one
  // invalid.
  Region queue_;
  std::size_t head_ = 1;
  std::size_t tail_ = 1;
  std::size_t ordered_end_ = 0;  // The entries before this are those of one step, and sorted.
  std::uint64_t ordered_step_ = 0;
  Region ties_;

  // For LFU: a min-heap of priorities that may be out of date. A true priority only rises, so the
  // top is checked and, if it has risen, put back.
  Region heap_;
  std::size_t heap_size_ = 0;
};

// Takes the members that are over the limits out of the tracker and the index, and calls
// release(key, id).
template <class Release>
void evict(UsageTracker& tracker, KeyIndex& index, std::uint64_t step,
           const Release& release) noexcept {
  std::array<Member, 64> buffer;
  for (std::span<Member> victims; !(victims = tracker.trim(step, buffer)).empty();) {
    for (const Member& victim : victims) {
      const IndexLine* home = index.view().home(victim.key);
      prefetch_line(home);
      prefetch_line(home + 1);  // Keys are pulled back from there.
    }
    for (const Member& victim : victims) release(victim.key, index.erase(victim.key));
  }
}

}  // namespace keyrow::cpu
