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

constexpr std::size_t kMostMembers = std::numeric_limits<RowId>::max() - 1;

// Members and tombstones fill at most 5/8 of the slots.
std::size_t least_slots(std::size_t members) { return members * 8 / 5 + 16; }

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
      tally_(call.zeros<Tally>(1)) {
  grow(call, 0, slot_count_ = least_slots(0), {});
  mirror_ = static_cast<Mirror*>(platform::allocate_shared(sizeof(Mirror)));
  if (mirror_ == nullptr) out_of_memory(sizeof(Mirror));
  *mirror_ = {};
  ++context_.sets;
}

KeySet::~KeySet() {
  context_.clean_up([this] {
    platform::release_shared(mirror_);
    if (--context_.sets == 0) context_.pool.clear();
  });
}

SetView KeySet::view() const {
  return {.slots = slots_.data<Slot>(),
          .slot_count = slot_count_,
          .salt = salt_,
          .members = members_.data<Member>(),
          .usage = usage_.data<Usage>(),
          .saved = log_size_ > 0 ? saved_.data<std::uint32_t>() : nullptr,
          .removed = removed_.data<Key>(),
          .log_size = log_size_,
          .tally = tally_.data(),
          .mirror = mirror_,
          .promised = promised_,
          .epoch = epoch,
          .clock = clock};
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
  return least_slots(insert_bound() - swept_ + count) <= slot_count_;
}

void KeySet::track(const Call& call, std::size_t log_size) {
  saved_.reserve(call, (capacity_ + 1) * sizeof(std::uint32_t));
  removed_.reserve(call, log_size * sizeof(Key));
  log_size_ = log_size;
}

Tally KeySet::settle(const Call& call) const {
  const Tally tally = call.read(tally_.data());
  *mirror_ = {promised_, tally.inserts, tally.removals, tally.skipped_updates};
  return tally;
}

std::uint64_t KeySet::known_skipped_updates() const { return load(mirror_->skipped_updates); }

void KeySet::reserve(const Call& call, std::size_t count, Headroom headroom,
                     std::span<const Column> columns) {
  if (count == 0) return;
  const auto fits = [&] { return size_bound() + count <= capacity_ && has_slots_for(count); };
  // Rather than hold memory for every call that the host is ahead, let all but the latest finish.
  // The GPU does not run dry meanwhile.
  while (!fits() && load(mirror_->covered) < promised_before_ &&
         !platform::has_happened(context_.last_call)) {
    std::this_thread::yield();
  }
  if (!fits()) {
    const std::uint64_t removals = load(mirror_->removals);
    const std::size_t least = size_bound() + count;
    if (least > kMostMembers) {
      fail<OutOfMemory>("insert", least, " rows are more than a table holds in one process, ",
                        kMostMembers);
    }
    const bool ample = headroom == Headroom::kForNextCall;
    const bool has_room_for_two = load(mirror_->covered) < promised_;
    const std::size_t wanted = ample && !has_room_for_two ? least + count : least;
    const std::size_t larger = std::max(wanted, ample ? capacity_ + capacity_ / 8 : 0);
    const bool rebuilds = !has_slots_for(count);
    // A rebuilt index has room for half as many again, or it would soon be rebuilt once more.
    const std::size_t slots =
        rebuilds ? std::max(slot_count_, least_slots(ample ? wanted + wanted / 2 : least)) : 0;
    grow(call, least > capacity_ ? std::min(larger, kMostMembers) : capacity_, slots, columns);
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
