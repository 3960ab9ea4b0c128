// The initial values of a row. Stored tables depend on these bits, so they never change.
#pragma once

#include <cstdint>

#include "base/random.h"
#include "math/scalar.h"

namespace keyrow::math {

// The value is `center + scale * x`. With u uniform in (-1, 1), x is u itself or, for the normal
// shapes, erfinv(u * mass).
struct InitialRule {
  std::uint64_t seed;  // From the table's seed and name.
  bool normal;
  float center;
  float scale;
  float mass;
};

// The natural logarithm of a positive normal number. libm's differs between platforms.
template <class L, class F = typename L::F, class U = typename L::U>
KEYROW_INLINE F logarithm(F x) {
  constexpr std::uint32_t kRootHalf = 0x3f3504f3;
  const U shifted = L::bits(x) + (0x3f800000U - kRootHalf);
  const F exponent = L::to_float(shifted >> 23) - 127.0F;
  const F mantissa = L::from_bits((shifted & 0x007fffffU) + kRootHalf);
  const F s = (mantissa - 1.0F) / (mantissa + 1.0F);  // ln(mantissa) = 2 atanh(s)
  const F t = s * s;
  return exponent * 0.69314718F + s * (2.0F + t * (2.0F / 3 + t * (2.0F / 5 + t * (2.0F / 7))));
}

template <class F, class... Rest>
KEYROW_INLINE F polynomial(F x, float highest, Rest... rest) {
  F sum = splat<F>(highest);
  ((sum = sum * x + rest), ...);
  return sum;
}

// The inverse error function, with the coefficients of M. Giles, "Approximating the erfinv
// function".
template <class L, class F = typename L::F>
KEYROW_INLINE F inverse_erf(F x) {
  const F w = -logarithm<L>((1.0F - x) * (1.0F + x));
  const F central =
      polynomial(w - 2.5F, 2.81022636e-08F, 3.43273939e-07F, -3.5233877e-06F, -4.39150654e-06F,
                 0.00021858087F, -0.00125372503F, -0.00417768164F, 0.246640727F, 1.50140941F);
  const F tail = polynomial(L::sqrt(w) - 3.0F, -0.000200214257F, 0.000100950558F, 0.00134934322F,
                            -0.00367342844F, 0.00573950773F, -0.0076224613F, 0.00943887047F,
                            1.00167406F, 2.83297682F);
  return (w < 5.0F ? central : tail) * x;
}

KEYROW_INLINE std::uint64_t row_stream(std::uint64_t seed, std::int64_t key) {
  return derive(seed, static_cast<std::uint64_t>(key));
}

template <class L, class F = typename L::F, class U = typename L::U>
KEYROW_INLINE F initial_value(const InitialRule& rule, std::uint64_t stream, U column) {
  const F u = L::to_float((column_bits(stream, column) >> 8) | 1U) * 0x1p-23F - 1.0F;
  return rule.center + rule.scale * (rule.normal ? inverse_erf<L>(u * rule.mass) : u);
}

}  // namespace keyrow::math
