#include "base/buffer.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>

#include "base/error.h"
#include "base/fork.h"
#include "base/memory_check.h"
#include "base/region.h"
#include "base/small_blocks.h"
#include "keyrow/errors.h"

namespace keyrow {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kPooledFrom = std::size_t{1} << 30;  // The heap has guard zones.
#else
constexpr std::size_t kPooledFrom = kLargestSmallBlock;
#endif

// Keeps freed regions, oldest first. It holds at most twice the recent peak usage, and frees a
// region that has been idle for kMaxIdleRequests requests.
class Pool {
 public:
  Region take(std::size_t bytes) {
    const std::lock_guard lock(allocator_mutex());
    ++requests_;
    while (count_ > 0 && requests_ - idle_[0].since > kMaxIdleRequests) remove(0);
    std::size_t best = count_;
    for (std::size_t i = 0; i < count_; ++i) {
      const std::size_t size = idle_[i].region.capacity();
      const bool fits = size >= bytes && size <= 5 * bytes / 2;
      if (fits && (best == count_ || size <= idle_[best].region.capacity())) best = i;
    }
    Region region = best < count_ ? remove(best) : fresh(bytes);
    used_bytes_ += region.capacity();
    peak_bytes_ = std::max(count_ == 0 ? 0 : peak_bytes_, used_bytes_);
    return region;
  }

  void give_back(Region region) noexcept {
    const std::lock_guard lock(allocator_mutex());
    used_bytes_ -= region.capacity();
    idle_bytes_ += region.capacity();
    const std::size_t limit = std::max(2 * peak_bytes_, kAlwaysKept);
    while (count_ == idle_.size() || (count_ > 0 && idle_bytes_ > limit)) remove(0);
    idle_[count_++] = {std::move(region), requests_};
  }

  void clear() noexcept {
    while (count_ > 0) remove(count_ - 1);
  }

 private:
  static constexpr std::uint64_t kMaxIdleRequests = 1024;
  static constexpr std::size_t kAlwaysKept = std::size_t{64} << 20;

  struct Idle {
    Region region;
    std::uint64_t since = 0;
  };

  Region fresh(std::size_t bytes) {
    try {
      expect_memory(bytes);
      // The next batch may be a little larger.
      return Region(bytes + bytes / 8, Region::kHugePage);
    } catch (const std::bad_alloc&) {
      clear();
      expect_memory(bytes);
      return Region(bytes, Region::kHugePage);
    }
  }

  Region remove(std::size_t i) noexcept {
    Region region = std::move(idle_[i].region);
    std::move(idle_.begin() + i + 1, idle_.begin() + count_, idle_.begin() + i);
    --count_;
    idle_bytes_ -= region.capacity();
    return region;
  }

  std::array<Idle, 256> idle_;
  std::size_t count_ = 0;
  std::size_t idle_bytes_ = 0;
  std::size_t used_bytes_ = 0;
  std::size_t peak_bytes_ = 0;
  std::uint64_t requests_ = 0;
};

// Never destroyed: tensors that hold blocks may outlive static destructors.
Pool& pool() {
  alignas(Pool) static std::array<std::byte, sizeof(Pool)> storage;
  static Pool& instance = *new (storage.data()) Pool;
  return instance;
}

}  // namespace

Block::Block(std::size_t count, std::size_t item_bytes) {
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(count, item_bytes, &bytes) || bytes > (std::size_t{1} << 56)) {
    fail<OutOfMemory>("allocate", count, " items of ", item_bytes, " bytes fit in no memory");
  }
  if (bytes < kPooledFrom) {
    data_ = take_small_block(bytes);
    bytes_ = bytes;
  } else {
    Region region = pool().take(bytes);
    bytes_ = region.capacity();
    data_ = region.release();
  }
}

Block Block::of_shape(std::span<const std::size_t> shape, std::size_t item_bytes) {
  std::size_t count = 1;
  for (const std::size_t size : shape) {
    if (__builtin_mul_overflow(count, size, &count)) throw std::bad_alloc();
  }
  return {count, item_bytes};
}

Block::~Block() {
  if (bytes_ >= kPooledFrom) {
    pool().give_back(Region::adopt(data_, bytes_));
  } else if (data_ != nullptr) {
    give_back_small_block(data_, bytes_);
  }
}

void require_memory(std::size_t bytes) {
  expect_memory(bytes);
  const Region trial(bytes);  // Mapping them, untouched, is what tests the limit on address space.
}

void empty_pool() noexcept {
  free_small_blocks();
  const std::lock_guard lock(allocator_mutex());
  pool().clear();
}

}  // namespace keyrow
