// The SIMD vocabulary of the kernels, on the compiler's vector extensions.
//
// The build defines KEYROW_ISA, the namespace of this copy of the kernels, and KEYROW_LANES, the
// floats in its widest vector. Kernels call no function from outside that namespace unless it is
// always inlined; tests/cpp/isa_symbols.cmake checks that.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <cstddef>
#include <cstdint>

#include "cpu/kernels.h"
#include "math/scalar.h"

#define KEYROW_INLINE_LAMBDA __attribute__((always_inline))

namespace keyrow::cpu::KEYROW_ISA {

constexpr int kLanes = KEYROW_LANES;

template <class T, int N>
struct VectorOf {
  typedef T Type __attribute__((vector_size(N * sizeof(T))));  // NOLINT(modernize-use-using)
};

template <class V>
KEYROW_INLINE V load(const void* from) {
  V value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
KEYROW_INLINE void store(void* to, V value) {
  __builtin_memcpy(to, &value, sizeof value);
}

// N lanes, with the interface that math/scalar.h describes.
template <int N>
struct Lanes {
  static constexpr int kCount = N;
  using F = typename VectorOf<float, N>::Type;
  using U = typename VectorOf<std::uint32_t, N>::Type;
  using I = typename VectorOf<std::int32_t, N>::Type;
  using H = typename VectorOf<std::uint16_t, N>::Type;

  static KEYROW_INLINE F sqrt(F x) {
#ifdef __AVX512F__
    if constexpr (N == 16) return _mm512_maskz_sqrt_ps(0xffff, x);
#endif
#ifdef __AVX2__
    if constexpr (N == 8) return _mm256_sqrt_ps(x);
#endif
#ifdef __x86_64__
    if constexpr (N == 4) return _mm_sqrt_ps(x);
#endif
    for (int i = 0; i < N; ++i) x[i] = __builtin_sqrtf(x[i]);
    return x;
  }
  static KEYROW_INLINE F to_float(U x) {
    return __builtin_convertvector(__builtin_bit_cast(I, x), F);
  }
  static KEYROW_INLINE U bits(F x) { return __builtin_bit_cast(U, x); }
  static KEYROW_INLINE F from_bits(U x) { return __builtin_bit_cast(F, x); }

  static KEYROW_INLINE U columns_from(std::size_t first) {
    constexpr std::uint32_t kSteps[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load<U>(kSteps) + static_cast<std::uint32_t>(first);
  }
  static KEYROW_INLINE U load_halves(const std::uint16_t* from) {
#ifdef __AVX2__
    if constexpr (N == 8) return __builtin_bit_cast(U, _mm256_cvtepu16_epi32(load<__m128i>(from)));
#endif
    return __builtin_convertvector(load<H>(from), U);
  }
  static KEYROW_INLINE void store_halves(std::uint16_t* to, U x) {
    store(to, __builtin_convertvector(x, H));
  }

  static KEYROW_INLINE float total(F x) {
    if constexpr (N == 4) {
      return (x[0] + x[2]) + (x[1] + x[3]);
    } else {
      if constexpr (N == 8) {
        return Lanes<4>::total(__builtin_shufflevector(x, x, 0, 1, 2, 3) +
                               __builtin_shufflevector(x, x, 4, 5, 6, 7));
      } else {
        return Lanes<8>::total(__builtin_shufflevector(x, x, 0, 1, 2, 3, 4, 5, 6, 7) +
                               __builtin_shufflevector(x, x, 8, 9, 10, 11, 12, 13, 14, 15));
      }
    }
  }

  static KEYROW_INLINE bool has_nan(F x) {
#ifdef __AVX512F__
    if constexpr (N == 16) return _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q) != 0;
#endif
#ifdef __AVX2__
    if constexpr (N == 8) return _mm256_movemask_ps(_mm256_cmp_ps(x, x, _CMP_UNORD_Q)) != 0;
#endif
#ifdef __x86_64__
    if constexpr (N == 4) return _mm_movemask_ps(_mm_cmpunord_ps(x, x)) != 0;
#endif
    bool found = false;
    for (int i = 0; i < N; ++i) found |= __builtin_isnan(x[i]) != 0;
    return found;
  }

  // A store that bypasses the cache. `to` is aligned to the vector.
  static KEYROW_INLINE void stream(float* to, F x) {
#ifdef __AVX512F__
    if constexpr (N == 16) return _mm512_stream_ps(to, x);
#endif
#ifdef __AVX2__
    if constexpr (N == 8) return _mm256_stream_ps(to, x);
#endif
#ifdef __x86_64__
    if constexpr (N == 4) return _mm_stream_ps(to, x);
#endif
    store(to, x);
  }
};

template <>
struct Lanes<1> : math::Scalar {
  static constexpr int kCount = 1;

  static KEYROW_INLINE U columns_from(std::size_t first) { return static_cast<U>(first); }
  static KEYROW_INLINE U load_halves(const std::uint16_t* from) { return *from; }
  static KEYROW_INLINE void store_halves(std::uint16_t* to, U x) {
    *to = static_cast<std::uint16_t>(x);
  }
  static KEYROW_INLINE float total(F x) { return x; }
  static KEYROW_INLINE bool has_nan(F x) { return __builtin_isnan(x) != 0; }
  static KEYROW_INLINE void stream(float* to, F x) { *to = x; }
};

// Orders streamed stores before whatever follows.
KEYROW_INLINE void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

KEYROW_INLINE std::size_t lesser(std::size_t a, std::size_t b) { return a < b ? a : b; }

// Calls body(Lanes<N>{}, column) so that each of `dim` columns is covered once.
template <class Body>
KEYROW_INLINE void for_columns(std::size_t dim, const Body& body) {
  const std::size_t wide = dim / kLanes * kLanes;
  for (std::size_t column = 0; column < wide; column += kLanes) body(Lanes<kLanes>{}, column);
  if (wide == dim) [[likely]] {
    return;
  }
  const std::size_t quads = dim / 4 * 4;
  if constexpr (kLanes > 4) {
    for (std::size_t column = wide; column < quads; column += 4) body(Lanes<4>{}, column);
  }
  for (std::size_t column = quads; column < dim; ++column) body(Lanes<1>{}, column);
}

// The sum over a row of product(lanes, column).
template <class Product>
KEYROW_INLINE float reduce_columns(std::size_t dim, const Product& product) {
  typename Lanes<kLanes>::F wide = {};
  float rest = 0;
  for_columns(dim, [&]<class L>(L lanes, std::size_t column) KEYROW_INLINE_LAMBDA {
    if constexpr (L::kCount == kLanes) {
      wide += product(lanes, column);
    } else {
      rest += L::total(product(lanes, column));
    }
  });
  return Lanes<kLanes>::total(wide) + rest;
}

// Whether all values of a row are finite, at one multiplication for each vector.
class FiniteTest {
 public:
  template <class L>
  KEYROW_INLINE void add(typename L::F values) {
    if constexpr (L::kCount == kLanes) {
      wide_ *= values;  // As in math::zero_if_finite.
    } else {
      rest_ |= L::has_nan(math::zero_if_finite(values));
    }
  }

  KEYROW_INLINE bool passed() const { return !Lanes<kLanes>::has_nan(wide_) && !rest_; }

 private:
  Lanes<kLanes>::F wide_ = {};
  bool rest_ = false;
};

// A run of columns whose running sums fit in registers.
template <int kColumns>
struct Strip {
  static constexpr int kWidth = kColumns;
  using L = Lanes<(kColumns < 4 ? 1 : kColumns < kLanes ? kColumns : kLanes)>;
  static constexpr int kVectors = kColumns / L::kCount;

  // Up to 16 KB ahead. With skewed ids, most of that is in the cache already.
  static constexpr std::size_t kAhead = kColumns <= 32 ? kLookAhead : kLookAhead * 32 / kColumns;
};

// Calls body(Strip<W>{}, column) so that every column is covered. The last strip may overlap the
// one before it, to save passes; so the body must write its results, not add to them.
template <int kWidth = 8 * kLanes, class Body>
KEYROW_INLINE void for_strips(std::size_t dim, const Body& body, std::size_t done = 0) {
  if (kWidth <= dim) {
    while (dim - done > kWidth / 2) {
      const std::size_t column = lesser(done, dim - kWidth);
      body(Strip<kWidth>{}, column);
      done = column + kWidth;
    }
  }
  if constexpr (kWidth > 1) {
    if (done < dim) for_strips<kWidth / 2>(dim, body, done);
  }
}

// Prefetches the bytes that lie `distance` further on, which may be outside the array.
KEYROW_INLINE void prefetch_past(const void* data, std::size_t distance, std::size_t bytes,
                                 bool ragged) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(data) + distance;
  prefetch(reinterpret_cast<const void*>(address), bytes, ragged);  // NOLINT(*-int-to-ptr)
}

// Whether items of this size, packed from the start of a line, may touch one more cache line than
// their size needs.
KEYROW_INLINE bool is_ragged(std::size_t item_bytes) {
  return item_bytes % kCacheLine != 0 && kCacheLine % item_bytes != 0;
}

}  // namespace keyrow::cpu::KEYROW_ISA
