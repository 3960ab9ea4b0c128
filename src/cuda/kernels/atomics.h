// The few atomic operations that kernels use. All are on integers.
#pragma once

#include <cstdint>
#include <cuda/atomic>

#include "cuda/kernels/warp.h"
#include "cuda/views.h"

namespace keyrow::gpu {

constexpr auto kRelaxed = cuda::std::memory_order_relaxed;

template <class T>
KEYROW_INLINE cuda::atomic_ref<T, cuda::thread_scope_device> atomic(T& value) {
  return cuda::atomic_ref<T, cuda::thread_scope_device>(value);
}

// For memory that the host reads and writes while kernels run.
template <class T>
KEYROW_INLINE cuda::atomic_ref<T, cuda::thread_scope_system> shared_with_host(T& value) {
  return cuda::atomic_ref<T, cuda::thread_scope_system>(value);
}

// Adds one, and returns the value before.
template <class Count>
KEYROW_INLINE Count increment(Count& counter) {
  const Peers peers(&counter);
  const Count first = peers.leads() ? atomic(counter).fetch_add(peers.count(), kRelaxed) : 0;
  return static_cast<Count>(peers.from_leader(first)) + peers.rank();
}

// Takes one away, and returns the value after.
KEYROW_INLINE std::uint32_t decrement(std::uint32_t& counter) {
  const Peers peers(&counter);
  const std::uint32_t end = peers.leads() ? atomic(counter).fetch_sub(peers.count(), kRelaxed) : 0;
  return static_cast<std::uint32_t>(peers.from_leader(end)) - 1 - peers.rank();
}

template <class Item>
KEYROW_INLINE std::uint64_t append(const List<Item>& list, const Item& item) {
  const std::uint64_t place = increment(*list.size);
  list.items[place] = item;
  return place;
}

// Leaves a fault for the host, unless one is waiting.
KEYROW_INLINE void post_fault(const FaultChannel& faults, const BagFault& fault, bool is_index) {
  std::uint64_t taken =
      shared_with_host(faults.mailbox->taken).load(cuda::std::memory_order_acquire);
  const std::uint64_t next = taken + 1;
  if (!atomic(*faults.claims).compare_exchange_strong(taken, next, kRelaxed)) return;
  faults.mailbox->fault = fault;
  faults.mailbox->is_index = is_index;
  shared_with_host(faults.mailbox->posted).store(next, cuda::std::memory_order_release);
}

KEYROW_INLINE void post_bad_index(const FaultChannel& faults, std::size_t position,
                                  std::int64_t index, std::size_t rows) {
  post_fault(faults, {{}, position, index, static_cast<std::int64_t>(rows)}, true);
}

}  // namespace keyrow::gpu
