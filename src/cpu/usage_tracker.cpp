#include "cpu/usage_tracker.h"

#include <algorithm>
#include <functional>
#include <tuple>

#include "base/memory_check.h"

namespace keyrow::cpu {

struct UsageTracker::Priority {
  std::uint64_t count;
  std::uint64_t last;
  Key key;
  RowId id;

  bool operator>(const Priority& other) const {
    return std::tie(count, last, key) > std::tie(other.count, other.last, other.key);
  }
};

std::size_t UsageTracker::bytes() const {
  const std::size_t queue = keeps_queue() ? max_entries() * sizeof(RowId) : 0;
  return id_end_ * sizeof(Usage) + queue + heap_size_ * sizeof(Priority);
}

void UsageTracker::reserve(std::size_t id_end) {
  const std::size_t entries = 2 * id_end + 64;
  // With narrow rows, this is most of a key's memory.
  const std::size_t member_bytes = sizeof(Usage) + (keeps_queue() ? 2 * sizeof(RowId) : 0) +
                                   (keeps_heap() ? 2 * sizeof(Priority) : 0);
  expect_memory((id_end - std::min(id_end, id_end_)) * member_bytes);
  usage_.reserve(id_end * sizeof(Usage));
  if (keeps_queue()) queue_.reserve(entries * sizeof(RowId));
  if (keeps_heap()) {
    heap_.reserve(entries * sizeof(Priority));
  } else if (limits_.size) {
    ties_.reserve(id_end * sizeof(Member));
  }
}

void UsageTracker::add(Member member, std::uint64_t count, std::uint64_t step) noexcept {
  id_end_ = std::max<std::size_t>(id_end_, member.id + 1);
  ++size_;
  at(member.id) = {.key = member.key, .count = count, .last = step, .place = ~std::size_t{0}};
  enqueue(member.id);
  if (keeps_heap()) push_priority(member.id);
}

std::span<Member> UsageTracker::trim(std::uint64_t step, std::span<Member> victims) noexcept {
  std::size_t count = 0;
  for (; count < victims.size(); ++count) {
    const RowId id = next_victim(step);
    if (id == kNoRow) break;
    victims[count] = {at(id).key, id};
    remove(id);
  }
  return victims.first(count);
}

RowId UsageTracker::next_victim(std::uint64_t step) noexcept {
  if (limits_.age && size_ > 0) {
    if (const RowId id = oldest(); step - at(id).last > *limits_.age) return id;
  }
  if (!limits_.size || size_ <= *limits_.size) return kNoRow;
  if (keeps_heap()) return rarest();
  oldest();
  if (head_ >= ordered_end_) order_oldest(size_ - *limits_.size);
  return oldest();
}

void UsageTracker::enqueue(RowId id) noexcept {
  if (!keeps_queue()) return;
  auto* queue = queue_.data<RowId>();
  if (tail_ == max_entries()) {  // At least half of the entries are invalid.
    std::size_t kept = 1;
    for (std::size_t place = head_; place < tail_; ++place) {
      if (const RowId valid = entry(place); valid != kNoRow)
        queue[at(valid).place = kept++] = valid;
    }
    head_ = 1;
    tail_ = kept;
    ordered_end_ = 0;
  }
  if (at(id).last == ordered_step_) ordered_end_ = 0;
  queue[at(id).place = tail_++] = id;
}

RowId UsageTracker::entry(std::size_t place) const noexcept {
  const auto* queue = queue_.data<RowId>();
  prefetch_line(&(*this)[queue[std::min(place + 96, tail_ - 1)]]);
  return (*this)[queue[place]].place == place ? queue[place] : kNoRow;
}

RowId UsageTracker::oldest() noexcept {
  while (entry(head_) == kNoRow) ++head_;
  return entry(head_);
}

// Sorts the members of the oldest step, unless all of them are to be evicted anyway.
void UsageTracker::order_oldest(std::size_t wanted) noexcept {
  auto* ties = ties_.data<Member>();
  std::size_t count = 0;
  ordered_step_ = at(oldest()).last;
  for (ordered_end_ = head_; ordered_end_ < tail_; ++ordered_end_) {
    const RowId id = entry(ordered_end_);
    if (id == kNoRow) continue;
    if (at(id).last != ordered_step_) break;
    ties[count++] = {at(id).key, id};
  }
  if (count <= wanted) return;
  Member* used =
      std::partition(ties, ties + count, [&](Member tie) { return at(tie.id).count == 0; });
  std::ranges::sort(ties, used, {}, &Member::key);
  std::ranges::sort(used, ties + count, {}, &Member::key);
  head_ = ordered_end_ - count;
  for (std::size_t i = 0; i < count; ++i) {
    queue_.data<RowId>()[at(ties[i].id).place = head_ + i] = ties[i].id;
  }
}

void UsageTracker::reorder() noexcept {
  if (keeps_heap()) rebuild_heap();
  if (!keeps_queue()) return;
  auto* queue = queue_.data<RowId>();
  head_ = tail_ = 1;
  ordered_end_ = 0;
  for (RowId id = 1; id < id_end_; ++id) {
    if (at(id).place != 0) queue[tail_++] = id;
  }
  std::ranges::sort(queue + head_, queue + tail_, {}, [&](RowId id) { return at(id).last; });
  for (std::size_t place = head_; place < tail_; ++place) at(queue[place]).place = place;
}

void UsageTracker::push_priority(RowId id) noexcept {
  // If it is full, at least half of the entries are of members that were removed.
  if (heap_size_ >= max_entries()) return rebuild_heap();
  auto* heap = heap_.data<Priority>();
  heap[heap_size_++] = {at(id).count, at(id).last, at(id).key, id};
  std::push_heap(heap, heap + heap_size_, std::greater());
}

void UsageTracker::rebuild_heap() noexcept {
  auto* heap = heap_.data<Priority>();
  heap_size_ = 0;
  for (RowId id = 1; id < id_end_; ++id) {
    if (at(id).place != 0) heap[heap_size_++] = {at(id).count, at(id).last, at(id).key, id};
  }
  std::make_heap(heap, heap + heap_size_, std::greater());
}

RowId UsageTracker::rarest() noexcept {
  auto* heap = heap_.data<Priority>();
  for (;;) {
    const Priority top = heap[0];
    std::pop_heap(heap, heap + heap_size_--, std::greater());
    const Usage& usage = at(top.id);
    if (usage.place == 0 || usage.key != top.key) continue;
    if (usage.count == top.count && usage.last == top.last) return top.id;
    push_priority(top.id);
  }
}

}  // namespace keyrow::cpu
