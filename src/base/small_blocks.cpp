#include "base/small_blocks.h"

#include <array>
#include <atomic>
#include <bit>
#include <new>

namespace keyrow {
namespace {

constexpr std::align_val_t kBlockAlignment{64};
constexpr std::size_t kSmallestBlock = 256;

#ifdef __SANITIZE_ADDRESS__
constexpr bool kKeepsBlocks = false;  // The heap has guard zones, and finds uses after a free.
#else
constexpr bool kKeepsBlocks = true;
#endif

// Block sizes are powers of two, and each has a free list.
constexpr std::size_t size_class_of(std::size_t bytes) {
  return bytes <= kSmallestBlock ? 0 : std::bit_width((bytes - 1) / kSmallestBlock);
}

// An entry is taken or filled by one atomic operation, so a fork cannot leave a lock held.
using FreeList = std::array<std::atomic<void*>, 8>;
alignas(64) constinit std::array<FreeList, size_class_of(kLargestSmallBlock) + 1> free_lists = {};

bool is_kept(std::size_t bytes) { return kKeepsBlocks && bytes <= kLargestSmallBlock; }

}  // namespace

void* take_small_block(std::size_t bytes) {
  if (!is_kept(bytes)) return ::operator new(bytes, kBlockAlignment);
  for (std::atomic<void*>& entry : free_lists[size_class_of(bytes)]) {
    if (entry.load(std::memory_order_relaxed) == nullptr) continue;
    if (void* block = entry.exchange(nullptr, std::memory_order_acquire)) return block;
  }
  return ::operator new(kSmallestBlock << size_class_of(bytes), kBlockAlignment);
}

void give_back_small_block(void* block, std::size_t bytes) noexcept {
  if (is_kept(bytes)) {
    for (std::atomic<void*>& entry : free_lists[size_class_of(bytes)]) {
      void* held = entry.load(std::memory_order_relaxed);
      if (held == nullptr && entry.compare_exchange_strong(held, block, std::memory_order_release))
        return;
    }
  }
  ::operator delete(block, kBlockAlignment);
}

void free_small_blocks() noexcept {
  for (FreeList& list : free_lists) {
    for (std::atomic<void*>& entry : list) {
      ::operator delete(entry.exchange(nullptr, std::memory_order_acquire), kBlockAlignment);
    }
  }
}

}  // namespace keyrow
