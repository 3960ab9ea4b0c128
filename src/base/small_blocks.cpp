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

// Block sizes are powers of two, and each has a shelf.
constexpr std::size_t shelf_of(std::size_t bytes) {
  return bytes <= kSmallestBlock ? 0 : std::bit_width((bytes - 1) / kSmallestBlock);
}

// A place changes hands in one exchange, so there is no lock that a fork could leave shut.
using Shelf = std::array<std::atomic<void*>, 8>;
alignas(64) constinit std::array<Shelf, shelf_of(kLargestSmallBlock) + 1> shelves = {};

bool is_kept(std::size_t bytes) { return kKeepsBlocks && bytes <= kLargestSmallBlock; }

}  // namespace

void* take_small_block(std::size_t bytes) {
  if (!is_kept(bytes)) return ::operator new(bytes, kBlockAlignment);
  for (std::atomic<void*>& place : shelves[shelf_of(bytes)]) {
    if (place.load(std::memory_order_relaxed) == nullptr) continue;
    if (void* block = place.exchange(nullptr, std::memory_order_acquire)) return block;
  }
  return ::operator new(kSmallestBlock << shelf_of(bytes), kBlockAlignment);
}

void give_back_small_block(void* block, std::size_t bytes) noexcept {
  if (is_kept(bytes)) {
    for (std::atomic<void*>& place : shelves[shelf_of(bytes)]) {
      void* held = place.load(std::memory_order_relaxed);
      if (held == nullptr && place.compare_exchange_strong(held, block, std::memory_order_release))
        return;
    }
  }
  ::operator delete(block, kBlockAlignment);
}

void free_small_blocks() noexcept {
  for (Shelf& shelf : shelves) {
    for (std::atomic<void*>& place : shelf) {
      ::operator delete(place.exchange(nullptr, std::memory_order_acquire), kBlockAlignment);
    }
  }
}

}  // namespace keyrow
