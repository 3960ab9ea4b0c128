#include "cuda/pool.h"

#include <optional>

#include "base/error.h"
#include "base/fork.h"
#include "base/parallel.h"
#include "cuda/platform.h"
#include "keyrow/errors.h"

namespace keyrow::gpu {
namespace {

// Releasing waits for the GPU, so a block is freed only after it has been idle for this many
// requests.
constexpr std::uint64_t kMaxIdleRequests = 1 << 14;

// The next batch may be a little larger. Under the sanitizer, a block ends where its use must.
std::size_t padded(std::size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
  return round_up(bytes, sizeof(std::uint64_t));
#else
  return round_up(bytes + bytes / 8, 512);
#endif
}

bool fits(const Pool::Block& block, std::size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
  return block.bytes == padded(bytes);
#else
  return block.bytes >= bytes && block.bytes <= 2 * padded(bytes);
#endif
}

}  // namespace

void out_of_memory(std::size_t bytes) {
  fail<OutOfMemory>("allocate", "the GPU has no room for ", bytes, " more bytes");
}

Pool::Handle Pool::take(std::size_t bytes) {
  std::list<Block> stale;
  std::optional<Handle> found;
  {
    const std::lock_guard lock(allocator_mutex());
    ++requests_;
    for (auto block = idle_.begin(); block != idle_.end(); ++block) {
      if (fits(*block, bytes) && (!found || block->bytes <= (*found)->bytes)) found = block;
    }
    if (found) used_.splice(used_.end(), idle_, *found);
    while (!idle_.empty() && requests_ - idle_.front().since > kMaxIdleRequests) {
      stale.splice(stale.end(), idle_, idle_.begin());
    }
  }
  for (const Block& block : stale) platform::release(block.data);
  if (found) return *found;

  std::list<Block> fresh = {{nullptr, padded(bytes), 0}};
  const auto block = fresh.begin();
  block->data = platform::allocate(block->bytes);
  if (block->data == nullptr) {
    clear();
    block->data = platform::allocate(block->bytes);
  }
  if (block->data == nullptr) out_of_memory(bytes);
  const std::lock_guard lock(allocator_mutex());
  used_.splice(used_.end(), fresh);
  return block;
}

void Pool::give_back(Handle block) noexcept {
  const std::lock_guard lock(allocator_mutex());
  block->since = requests_;
  idle_.splice(idle_.end(), used_, block);
}

void Pool::clear() noexcept {
  std::list<Block> idle;
  {
    const std::lock_guard lock(allocator_mutex());
    idle.swap(idle_);
  }
  for (const Block& block : idle) platform::release(block.data);
}

}  // namespace keyrow::gpu
