// How each format of exported rows is read. A decoder is made from the start of a row.
#pragma once

#include "cpu/kernels/formats.h"

namespace keyrow::cpu::KEYROW_ISA {

template <class Format>
struct FloatDecoder {
  KEYROW_INLINE explicit FloatDecoder(const char* row)
      : values(reinterpret_cast<const typename Format::Element*>(row)) {}

  template <class L>
  KEYROW_INLINE typename L::F read(std::size_t column) const {
    return Format::template read<L>(values + column);
  }

  const typename Format::Element* values;
};

// code * scale + bias with one rounding, as FBGEMM computes it.
template <class L, class F = typename L::F>
KEYROW_INLINE F dequantize(F code, float scale, float bias) {
#ifdef __AVX512F__
  if constexpr (L::kCount == 16)
    return _mm512_fmadd_ps(code, _mm512_set1_ps(scale), _mm512_set1_ps(bias));
#endif
#ifdef __FMA__
  if constexpr (L::kCount == 8)
    return _mm256_fmadd_ps(code, _mm256_set1_ps(scale), _mm256_set1_ps(bias));
  if constexpr (L::kCount == 4) return _mm_fmadd_ps(code, _mm_set1_ps(scale), _mm_set1_ps(bias));
#endif
  // The product is exact in a double.
  if constexpr (L::kCount == 1) {
    return static_cast<float>(double{code} * scale + bias);
  } else {
    using Doubles = typename VectorOf<double, L::kCount>::Type;
    return __builtin_convertvector(
        __builtin_convertvector(code, Doubles) * double{scale} + double{bias}, F);
  }
}

// The fields of `kBits` bits that start at `from`, the lowest first.
template <class L, int kBits, class U = typename L::U>
KEYROW_INLINE U unpack_codes(const char* from) {
#ifdef __AVX512F__
  if constexpr (kBits == 8 && L::kCount == 16)
    return __builtin_bit_cast(U, _mm512_maskz_cvtepu8_epi32(0xffff, load<__m128i>(from)));
#endif
#ifdef __AVX2__
  if constexpr (kBits == 8 && L::kCount == 8)
    return __builtin_bit_cast(U, _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<long long>(from))));
#endif
  constexpr unsigned kPerWord = 32 / kBits;
  const U lane = L::columns_from(0);
  U words = {};
  if constexpr (L::kCount < kPerWord) {
    words += load<std::uint16_t>(from);
  } else {
    words += load<std::uint32_t>(from);
    for (unsigned word = 1; word < L::kCount / kPerWord; ++word)
      words = lane / kPerWord == word ? U{} + load<std::uint32_t>(from + 4 * word) : words;
  }
  return words >> lane % kPerWord * kBits & ((1U << kBits) - 1);
}

struct Int8Decoder {
  KEYROW_INLINE explicit Int8Decoder(const char* row)
      : scale(load<float>(row)), bias(load<float>(row + 4)), codes(row + 8) {}

  template <class L>
  KEYROW_INLINE typename L::F read(std::size_t column) const {
    if constexpr (L::kCount == 1) {
      return dequantize<L>(L::to_float(load<std::uint8_t>(codes + column)), scale, bias);
    } else {
      return dequantize<L>(L::to_float(unpack_codes<L, 8>(codes + column)), scale, bias);
    }
  }

  float scale;
  float bias;
  const char* codes;
};

KEYROW_INLINE float read_half(const char* from) {
#ifdef __F16C__
  return _cvtsh_ss(load<std::uint16_t>(from));
#else
  return math::Float16::widen<math::Scalar>(std::uint32_t{load<std::uint16_t>(from)});
#endif
}

// A code times a float16 is exact, so this needs no fused operation. A vector starts at an even
// column.
struct Int4Decoder {
  KEYROW_INLINE explicit Int4Decoder(const char* row)
      : scale(read_half(row)), bias(read_half(row + 2)), codes(row + 4) {}

  template <class L>
  KEYROW_INLINE typename L::F read(std::size_t column) const {
    const char* const from = codes + column / 2;
    if constexpr (L::kCount == 1) {
      return L::to_float(load<std::uint8_t>(from) >> column % 2 * 4 & 15) * scale + bias;
    } else {
      return L::to_float(unpack_codes<L, 4>(from)) * scale + bias;
    }
  }

  float scale;
  float bias;
  const char* codes;
};

}  // namespace keyrow::cpu::KEYROW_ISA
