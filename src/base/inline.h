// Marks functions that both host and device code call.
//
// They are always inlined. An out-of-line copy compiled for AVX-512 could otherwise be the one that
// the linker hands to every caller.
#pragma once

#ifdef __CUDACC__
#define KEYROW_INLINE __host__ __device__ __forceinline__
#else
#define KEYROW_INLINE __attribute__((always_inline)) inline
#endif
