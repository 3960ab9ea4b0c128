// From a cell's number to what a model reads.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <optional>
#include <type_traits>

namespace keyrow::data {

constexpr std::size_t kSmallNumbers = 1024;  // Whole numbers below this are looked up.

inline double signed_log(double x) {
  static const auto kSmall = [] {
    std::array<double, kSmallNumbers> logs = {};
    for (std::size_t n = 0; n < logs.size(); ++n) logs[n] = std::log1p(n);
    return logs;
  }();
  if (x >= 0 && x < kSmall.size() && x == static_cast<int>(x)) return kSmall[static_cast<int>(x)];
  return std::copysign(std::log1p(std::abs(x)), x);
}

// As read_numbers() describes. A number that Real cannot hold is NaN.
template <class Real>
Real scaled(std::optional<double> number, bool logarithm, double missing) {
  constexpr double kTooLarge = std::is_same_v<Real, float> ? 0x1.ffffffp127 : INFINITY;
  const double x = !number ? missing : logarithm ? signed_log(*number) : *number;
  const bool overflows = std::isfinite(x) && std::abs(x) >= kTooLarge;
  return static_cast<Real>(overflows ? NAN : x);
}

}  // namespace keyrow::data
