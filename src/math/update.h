// The optimizers' arithmetic for one element. Whatever depends only on the step is worked out
// beforehand, in double precision, by table/coefficients.cpp.
#pragma once

#include <cstdint>

#include "math/scalar.h"

namespace keyrow::math {

enum class RuleKind : std::uint8_t { kSgd, kAdagrad, kRowwiseAdagrad, kAdam, kAmsgrad, kFtrl };

struct Coefficients {
  RuleKind kind = RuleKind::kSgd;
  float rate = 0;  // The learning rate, with its decay or bias correction.
  float eps = 0;   // FTRL: beta.
  float l1 = 0;
  float l2 = 0;     // Weight decay that acts through the gradient.
  float keep = 1;   // Weight decay that acts on the row.
  float gain1 = 0;  // 1 - beta1
  float beta2 = 0;
  float gain2 = 0;        // 1 - beta2
  float correction2 = 1;  // 1 / sqrt(1 - beta2^step)
  float initial_n = 0;    // Of FTRL.
};

// With eps = 0 a row that never had a gradient would give 0 / 0.
template <class F>
KEYROW_INLINE F ratio_or_zero(F numerator, F denominator) {
  return denominator == 0.0F ? F{} : numerator / denominator;
}

// A rule maps a weight, its summed gradient and its kSlots values of state to the new weight.
// If the new weight and the last value of state are finite, so is the rest of the state.
struct SgdRule {
  static constexpr int kSlots = 0;

  template <class L, class F = typename L::F>
  static KEYROW_INLINE F apply(const Coefficients& c, F weight, F gradient, F* /*state*/) {
    return weight - c.rate * (gradient + c.l2 * weight);
  }
};

struct AdagradRule {
  static constexpr int kSlots = 1;

  template <class L, class F = typename L::F>
  static KEYROW_INLINE F apply(const Coefficients& c, F weight, F gradient, F* state) {
    gradient += c.l2 * weight;
    state[0] += gradient * gradient;
    return weight - c.rate * ratio_or_zero(gradient, L::sqrt(state[0]) + c.eps);
  }
};

template <bool kAmsgrad>
struct AdamRule {
  static constexpr int kSlots = kAmsgrad ? 3 : 2;

  template <class L, class F = typename L::F>
  static KEYROW_INLINE F apply(const Coefficients& c, F weight, F gradient, F* state) {
    gradient += c.l2 * weight;
    state[0] += c.gain1 * (gradient - state[0]);
    state[1] = c.beta2 * state[1] + c.gain2 * gradient * gradient;
    if constexpr (kAmsgrad) state[2] = state[2] > state[1] ? state[2] : state[1];
    const F spread = L::sqrt(state[kSlots - 1]) * c.correction2 + c.eps;
    return c.keep * weight - c.rate * ratio_or_zero(state[0], spread);
  }
};

constexpr int kMaxSlots = AdamRule<true>::kSlots;

// The state is the paper's z and n.
struct FtrlRule {
  static constexpr int kSlots = 2;

  template <class L, class F = typename L::F>
  static KEYROW_INLINE F apply(const Coefficients& c, F weight, F gradient, F* state) {
    const F square = gradient * gradient;
    const F old_root = L::sqrt(state[1] + c.initial_n);
    state[1] += square;
    const F root = L::sqrt(state[1] + c.initial_n);
    // root - old_root, written so that it does not cancel once n is large.
    const F sigma = ratio_or_zero(square, (root + old_root) * c.rate);
    const F z = state[0] += gradient - sigma * weight;
    const F l1 = splat<F>(c.l1);
    const F clamped = z > l1 ? l1 : z < -l1 ? -l1 : z;
    return ratio_or_zero(clamped - z, (c.eps + root) / c.rate + c.l2);
  }
};

// Row-wise Adagrad: adds a row's mean squared gradient to its accumulator and returns its rate.
KEYROW_INLINE float rowwise_rate(const Coefficients& c, float mean_square, float& accumulator) {
  accumulator += mean_square;
  return ratio_or_zero(c.rate, Scalar::sqrt(accumulator) + c.eps);
}

}  // namespace keyrow::math
