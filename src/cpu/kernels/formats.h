// How each row type is loaded and stored.
#pragma once

#include "base/random.h"
#include "cpu/kernels/lanes.h"
#include "math/half.h"

namespace keyrow::cpu::KEYROW_ISA {

struct Float32Format {
  using Element = float;
  static constexpr bool kRounds = false;

  template <class L>
  static KEYROW_INLINE typename L::F read(const float* from) {
    return load<typename L::F>(from);
  }
  template <class L>
  static KEYROW_INLINE void write_nearest(float* to, typename L::F x) {
    store(to, x);
  }
  template <class L>
  static KEYROW_INLINE void write_stochastic(float* row, std::size_t column, typename L::F x,
                                             std::uint64_t /*stream*/) {
    store(row + column, x);
  }
};

template <class Half>
struct HalfFormat {
  using Element = std::uint16_t;
  static constexpr bool kRounds = true;

  template <class L>
  static KEYROW_INLINE typename L::F read(const Element* from) {
    if constexpr (__is_same(Half, math::Float16)) {
#ifdef __AVX512F__
      if constexpr (L::kCount == 16) return _mm512_maskz_cvtph_ps(0xffff, load<__m256i>(from));
#endif
#ifdef __F16C__
      if constexpr (L::kCount == 8) return _mm256_cvtph_ps(load<__m128i>(from));
#endif
    }
    return Half::template widen<L>(L::load_halves(from));
  }
  template <class L>
  static KEYROW_INLINE void write_nearest(Element* to, typename L::F x) {
    L::store_halves(to, Half::template nearest<L>(x));
  }
  template <class L>
  static KEYROW_INLINE void write_stochastic(Element* row, std::size_t column, typename L::F x,
                                             std::uint64_t stream) {
    const auto noise = column_bits(stream, L::columns_from(column));
    L::store_halves(row + column, Half::template stochastic<L>(x, noise));
  }
};

template <class Body>
KEYROW_INLINE auto with_format(RowType dtype, const Body& body) {
  if (dtype == RowType::kFloat32) return body(Float32Format{});
  if (dtype == RowType::kFloat16) return body(HalfFormat<math::Float16>{});
  return body(HalfFormat<math::BFloat16>{});
}

template <class Format>
KEYROW_INLINE typename Format::Element* row_at(const RowsView& rows, RowId id) {
  return static_cast<typename Format::Element*>(rows.values) + id * rows.dim;
}

}  // namespace keyrow::cpu::KEYROW_ISA
