// All that needs warp intrinsics, each with a one-thread version for the host.
#pragma once

#include <cstdint>

#include "base/inline.h"

namespace keyrow::gpu {

// The active threads of this warp that have the same address. Their leader does the atomic for all.
class Peers {
 public:
#ifdef __CUDA_ARCH__
  KEYROW_INLINE explicit Peers(const void* address)
      : mask_(__match_any_sync(__activemask(), reinterpret_cast<unsigned long long>(address))) {}
  KEYROW_INLINE unsigned count() const { return __popc(mask_); }
  KEYROW_INLINE unsigned rank() const { return __popc(mask_ & ((1U << threadIdx.x % 32) - 1)); }
  KEYROW_INLINE std::uint64_t from_leader(std::uint64_t value) const {
    return __shfl_sync(mask_, static_cast<unsigned long long>(value), __ffs(mask_) - 1);
  }
#else
  KEYROW_INLINE explicit Peers(const void* /*address*/) {}
  KEYROW_INLINE unsigned count() const { return mask_; }
  KEYROW_INLINE unsigned rank() const { return mask_ - 1; }
  KEYROW_INLINE std::uint64_t from_leader(std::uint64_t value) const { return value; }
#endif
  KEYROW_INLINE bool leads() const { return rank() == 0; }

 private:
  unsigned mask_ = 1;
};

#ifdef __CUDACC__
// The total of an item's lanes: each adds the lane at distance 1, then at 2, then at 4 and so on.
// What the lanes did before it is ordered before what they do after.
template <class Real>
__device__ __forceinline__ Real sum_of_lanes(Real value, int shift) {
  const unsigned lanes = 1U << shift;
  const unsigned mask = 0xffffffffU >> (32 - lanes) << (threadIdx.x % 32 & ~(lanes - 1));
  __syncwarp(mask);
  for (unsigned distance = 1; distance < lanes; distance *= 2) {
    value += __shfl_xor_sync(mask, value, distance);
  }
  return value;
}
#endif

}  // namespace keyrow::gpu
