// The rules in this directory are written once, over a type `L` that supplies the lanes:
//
//   L::F, L::U   float and uint32, or vectors of them with the usual operators and `?:`
//
// and the few functions below. `Scalar` is the one-lane case, for a GPU thread or a row's last
// columns. The rules use only correctly rounded operations and are compiled without contraction, so
// every lane count gives the same bits.
#pragma once

#include <cstdint>

#include "base/inline.h"

namespace keyrow::math {

struct Scalar {
  using F = float;
  using U = std::uint32_t;

  static KEYROW_INLINE F sqrt(F x) { return __builtin_sqrtf(x); }
  static KEYROW_INLINE F to_float(U below_2_31) {
    return static_cast<F>(static_cast<std::int32_t>(below_2_31));
  }
  static KEYROW_INLINE U bits(F x) { return __builtin_bit_cast(U, x); }
  static KEYROW_INLINE F from_bits(U x) { return __builtin_bit_cast(F, x); }
};

// One value in every lane. Subtracting zero keeps the sign of a zero, which adding would not.
template <class Lanes, class Value>
KEYROW_INLINE Lanes splat(Value value) {
  return value - Lanes{};
}

// Zero if `x` is finite, and NaN otherwise. Multiplying the result by further values extends the
// test to them, so a whole row takes one operation for each value and no branch.
template <class F>
KEYROW_INLINE F zero_if_finite(F x) {
  return x * 0.0F;
}

}  // namespace keyrow::math
