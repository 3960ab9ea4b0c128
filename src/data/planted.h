// The hidden model behind generated labels, and the draw of a skewed id.
//
// A row's true log-odds are a bias, a weight for each id, a linear function of its numbers, and the
// products of hidden factors of neighbouring id columns.
#pragma once

#include <cmath>
#include <cstdint>

#include "base/random.h"

namespace keyrow::data {

inline double signed_unit(std::uint64_t bits) { return 2 * unit_interval(bits) - 1; }

// Uniform numbers in (0, 1) that depend only on a seed and their order.
class Draws {
 public:
  explicit Draws(std::uint64_t stream) : stream_(stream) {}

  std::uint64_t bits() { return derive(stream_, count_++); }
  double operator()() { return unit_interval(bits()); }

 private:
  std::uint64_t stream_;
  std::uint64_t count_ = 0;
};

// Ranks from 1 to `count`, by a power law.
class PowerLaw {
 public:
  PowerLaw(double count, double exponent)
      : log_end_(std::log(count + 1)),
        power_(1 - exponent),
        tail_(1 - std::pow(count + 1, power_)) {}

  double rank(double uniform) const {
    return std::floor(std::abs(power_) < 1e-9 ? std::exp(uniform * log_end_)
                                              : std::pow(1 - uniform * tail_, 1 / power_));
  }

 private:
  double log_end_;
  double power_;
  double tail_;
};

struct IdEffect {
  // `strength` scales both the id's weight and its factor.
  IdEffect(std::uint64_t column, std::uint64_t id, double strength)
      : weight(0.5 * strength * signed_unit(derive(column, id))),
        factor(strength * signed_unit(mix64(derive(column, id)))) {}

  double odds(double previous_factor) const { return weight + 0.3 * factor * previous_factor; }

  double weight;
  double factor;
};

// Under a power law rare ids have little effect, so that a log of modest size can teach most of the
// signal.
inline double strength_of_rank(double rank) { return 1 / std::sqrt(1 + rank / 50.0); }

inline bool draw_label(double odds, double uniform) { return uniform < 1 / (1 + std::exp(-odds)); }

}  // namespace keyrow::data
