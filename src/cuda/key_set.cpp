#include "cuda/key_set.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <limits>
#include <thread>

#include "base/error.h"
#include "base/random.h"
#include "cuda/tasks/members.h"
#include "keyrow/errors.h"

namespace keyrow::gpu {
namespace {

constexpr std::size_t kMaxMembers = std::numeric_limits<RowId>::max() - 1;

// Members and tombstones fill at most 5/8 of the slots.
std::size_t min_slots(std::size_t members) { return members * 8 / 5 + 16; }

std::uint64_t load(std::uint64_t& shared) {
  return std::atomic_ref(shared).load(std::memory_order_acquire);
}

}  // namespace

KeySet::KeySet(const Call& call, bool keeps_usage)
    : context_(call.context()),
      keeps_usage_(keeps_usage),
      salt_(derive(std::chrono::steady_clock::now().time_since_epoch().count(),
                   reinterpret_cast<std::uintptr_t>(this))),
      slots_(context_),
      members_(context_),
      usage_(context_),
      saved_(context_),
      removed_(context_),
      counters_(call.zeros<Counters>(1)) {
  grow(call, 0, slot_count_ = min_slots(0), {});
  mirror_ = static_cast<HostCounters*>(platform::allocate_shared(sizeof(HostCounters)));
  if (mirror_ == nullptr) out_of_memory(sizeof(HostCounters));
  *mirror_ = {};
  ++context_.sets;
}

KeySet::~KeySet() {
  context_.clean_up([this] {
    platform::release_shared(mirror_);
    victims = {};
    if (--context_.sets == 0) context_.pool.clear();
  });
}

SetView KeySet::view() const {
  SetView view = {.slots = slots_.data<Slot>(),
                  .slot_count = slot_count_,
                  .salt = salt_,
                  .members = members_.data<Member>(),
                  .usage = usage_.data<Usage>(),
                  .saved = log_size_ > 0 ? saved_.data<std::uint32_t>() : nullptr,
                  .removed = removed_.data<Key>(),
                  .log_size = log_size_,
                  .counters = counters_.data(),
                  .mirror = mirror_,
                  .promised = promised_,
                  .epoch = epoch,
                  .clock = clock};
  victims.show_joins_in(view);
  return view;
}

std::size_t KeySet::bytes() const {
  return slots_.capacity() + members_.capacity() + usage_.capacity() + saved_.capacity() +
         removed_.capacity();
}

// A report may arrive between two loads. In this order, that only loosens the bound.
std::uint64_t KeySet::insert_bound() const {
  const std::uint64_t covered = load(mirror_->covered);
  return load(mirror_->inserts) + (promised_ - covered);
}

std::size_t KeySet::size_bound() const {
  const std::uint64_t removals = load(mirror_->removals);
  return insert_bound() - removals;
}

bool KeySet::has_slots_for(std::size_t count) const {
  return min_slots(insert_bound() - swept_ + count) <= slot_count_;
}

void KeySet::track(const Call& call, std::size_t log_size) {
  saved_.reserve(call, (capacity_ + 1) * sizeof(std::uint32_t));
  removed_.reserve(call, log_size * sizeof(Key));
  log_size_ = log_size;
}

Counters KeySet::read_counters(const Call& call) const {
  const Counters current = call.read(counters_.data());
  *mirror_ = {promised_, current.inserts, current.removals, current.skipped_updates};
  return current;
}

std::uint64_t KeySet::known_skipped_updates() const { return load(mirror_->skipped_updates); }

void KeySet::reserve(const Call& call, std::size_t count, Headroom headroom,
                     std::span<const Column> columns) {
  if (count == 0) return;
  const auto fits = [&] { return size_bound() + count <= capacity_ && has_slots_for(count); };
  // The bound grows with every queued call. Before allocating for all of them, wait for all but the
  // latest to finish, which tightens it. The GPU still has work meanwhile.
  while (!fits() && load(mirror_->covered) < promised_before_ &&
         !platform::has_happened(context_.last_call)) {
    std::this_thread::yield();
  }
  if (!fits()) {
    const std::uint64_t removals = load(mirror_->removals);
    const std::size_t needed = size_bound() + count;
    if (needed > kMaxMembers) {
      fail<OutOfMemory>("insert", needed, " rows are more than a table holds in one process, ",
                        kMaxMembers);
    }
    const bool with_headroom = headroom == Headroom::kForNextCall;
    const bool has_room_for_two = load(mirror_->covered) < promised_;
    const std::size_t wanted = with_headroom && !has_room_for_two ? needed + count : needed;
    const std::size_t larger = std::max(wanted, with_headroom ? capacity_ + capacity_ / 8 : 0);
    const bool rebuilds = !has_slots_for(count);
    // A rebuilt index has room for half as many again, or it would soon be rebuilt once more.
    const std::size_t slots =
        rebuilds ? std::max(slot_count_, min_slots(with_headroom ? wanted + wanted / 2 : needed))
                 : 0;
    grow(call, needed > capacity_ ? std::min(larger, kMaxMembers) : capacity_, slots, columns);
    if (rebuilds) {
      slot_count_ = slots;
      swept_ = removals;
      call.clear(slots_.data<Slot>(), slots);
      call.launch(capacity_, RefillSlots{view()});
    }
  }
  promised_before_ = promised_;
  promised_ += count;
}

void KeySet::grow(const Call& call, std::size_t capacity, std::size_t slots,
                  std::span<const Column> columns) {
  struct Growth {
    Array* array;
    std::size_t bytes;
    std::size_t before = array->capacity();
  };
  const auto of = [&](std::size_t c) {
    return c < columns.size() ? Growth{columns[c].array, (capacity + 1) * columns[c].item_bytes}
                              : Growth{&usage_, 0};
  };
  const std::array growths = {
      of(0),
      of(1),
      Growth{&members_, (capacity + 1) * sizeof(Member)},
      Growth{&usage_, keeps_usage_ ? (capacity + 1) * sizeof(Usage) : 0},
      Growth{&saved_, log_size_ > 0 ? (capacity + 1) * sizeof(std::uint32_t) : 0},
      Growth{&slots_, slots * sizeof(Slot)}};
  try {
    for (const Growth& growth : growths) growth.array->reserve(call, growth.bytes);
  } catch (...) {
    for (const Growth& growth : growths) growth.array->shrink_to(growth.before);
    throw;
  }
  capacity_ = capacity;
}

}  // namespace keyrow::gpu
