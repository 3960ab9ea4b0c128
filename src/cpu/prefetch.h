// Asks for memory ahead of its use, in the way that suits this processor.
#pragma once

#include <cstddef>

#include "base/inline.h"

namespace keyrow::cpu {

constexpr std::size_t kCacheLine = 64;

// A core is limited by the misses that it keeps in flight. On most processors the second-level
// cache can wait for many more than the first, so prefetches stop there. On those for which this is
// true, the first can too.
[[gnu::visibility("hidden")]] extern const bool kPrefetchIntoL1;

// `ragged` says that the bytes may reach into one more line than their number suggests.
template <int kLocality>
KEYROW_INLINE void prefetch_with(const char* first, std::size_t bytes, bool ragged) {
  for (std::size_t at = 0; at < bytes; at += kCacheLine)
    __builtin_prefetch(first + at, 0, kLocality);
  if (ragged) __builtin_prefetch(first + bytes - 1, 0, kLocality);
}

// For bytes that may have to come from memory.
KEYROW_INLINE void prefetch(const void* data, std::size_t bytes, bool ragged) {
  if (kPrefetchIntoL1) {
    prefetch_with<3>(static_cast<const char*>(data), bytes, ragged);
  } else {
    prefetch_with<2>(static_cast<const char*>(data), bytes, ragged);
  }
}

KEYROW_INLINE void prefetch_line(const void* address) { prefetch(address, 1, false); }

}  // namespace keyrow::cpu
