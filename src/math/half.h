// Conversions between float32 and the 16-bit row types. The 16 bits travel in the low half of a U.
#pragma once

#include "math/scalar.h"

namespace keyrow::math {

struct BFloat16 {
  template <class L, class F = typename L::F, class U = typename L::U>
  static KEYROW_INLINE F widen(U half) {
    return L::from_bits(half << 16);
  }

  // Rounds away from zero with a probability equal to the fraction that is cut off.
  template <class L, class F = typename L::F, class U = typename L::U>
  static KEYROW_INLINE U stochastic(F x, U noise) {
    const U bits = L::bits(x);
    return ((bits & 0x7fffffffU) > 0x7f800000U ? bits | 0x00400000U : bits + (noise >> 16)) >> 16;
  }

  // Rounds to nearest, ties to even.
  template <class L, class F = typename L::F, class U = typename L::U>
  static KEYROW_INLINE U nearest(F x) {
    return stochastic<L>(x, (0x7fffU + ((L::bits(x) >> 16) & 1U)) << 16);
  }
};

struct Float16 {
  template <class L, class F = typename L::F, class U = typename L::U>
  static KEYROW_INLINE F widen(U half) {
    const U magnitude = half & 0x7fffU;
    const U normal = (magnitude << 13) + kRebias;
    const U subnormal = L::bits(L::to_float(magnitude) * 0x1p-24F);
    const U finite = magnitude < 0x0400U ? subnormal : normal;
    return L::from_bits((magnitude >= 0x7c00U ? normal + kRebias : finite) | (half & 0x8000U)
                                                                                 << 16);
  }

  template <class L, class F = typename L::F, class U = typename L::U>
  static KEYROW_INLINE U stochastic(F x, U noise) {
    const U magnitude = L::bits(x) & 0x7fffffffU;
    // Adding the smallest normal lifts a subnormal into the binade that has the same last digit.
    const U lifted = L::bits(L::from_bits(magnitude) + 0x1p-14F) - kSmallestNormal;
    const U aligned = magnitude < kSmallestNormal ? lifted : magnitude - kRebias;
    return finish(L::bits(x), (aligned + (noise >> 19)) >> 13);
  }

  template <class L, class F = typename L::F, class U = typename L::U>
  static KEYROW_INLINE U nearest(F x) {
    const U magnitude = L::bits(x) & 0x7fffffffU;
    // The last digit of 0.5 is that of a subnormal half, so this addition does the rounding.
    const U subnormal = L::bits(L::from_bits(magnitude) + 0.5F) - 0x3f000000U;
    const U normal = (magnitude - kRebias + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    return finish(L::bits(x), magnitude < kSmallestNormal ? subnormal : normal);
  }

 private:
  static constexpr std::uint32_t kRebias = (127U - 15U) << 23;
  static constexpr std::uint32_t kSmallestNormal = (127U - 14U) << 23;

  // Turns an overflow into infinity, keeps a NaN and adds the sign.
  template <class U>
  static KEYROW_INLINE U finish(U bits, U rounded) {
    const U capped = rounded > 0x7c00U ? splat<U>(0x7c00U) : rounded;
    return ((bits & 0x7fffffffU) > 0x7f800000U ? splat<U>(0x7e00U) : capped) |
           ((bits >> 16) & 0x8000U);
  }
};

}  // namespace keyrow::math
