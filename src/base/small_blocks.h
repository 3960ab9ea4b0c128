// A cache of the small blocks that every call allocates and frees.
//
// malloc has a quick path only for blocks of up to a kilobyte with no special alignment. For the
// others it searches a heap that Python has fragmented, which takes a tenth of a small step.
#pragma once

#include <cstddef>
#include <vector>

namespace keyrow {

// Larger blocks can be taken too, but are not cached.
constexpr std::size_t kLargestSmallBlock = std::size_t{64} << 10;

// Uninitialised bytes, aligned to a cache line.
void* take_small_block(std::size_t bytes);
void give_back_small_block(void* block, std::size_t bytes) noexcept;

// Frees the blocks that wait to be used again.
void free_small_blocks() noexcept;

template <class T>
struct SmallBlockAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming)

  SmallBlockAllocator() = default;
  template <class Other>
  explicit SmallBlockAllocator(const SmallBlockAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) { return static_cast<T*>(take_small_block(count * kItemBytes)); }
  void deallocate(T* items, std::size_t count) noexcept {
    give_back_small_block(items, count * kItemBytes);
  }
  bool operator==(const SmallBlockAllocator&) const = default;

  static constexpr std::size_t kItemBytes = sizeof(T);  // NOLINT(bugprone-sizeof-expression)
};

// For the lists of a lookup or a step, which have an item for each feature, table or task.
template <class T>
using ShortList = std::vector<T, SmallBlockAllocator<T>>;

}  // namespace keyrow
