// A sum of non-negative doubles whose result does not depend on their order.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

namespace keyrow {

// Accumulates in 128-bit integers, one for each range of 32 binary exponents. There is room for
// 2^43 addends.
class ExactSum {
 public:
  void add(double value) {
    if (!std::isnormal(value)) {
      rest_ += value;  // Zero, infinity or NaN: no square of a float is subnormal.
      return;
    }
    const auto bits = std::bit_cast<std::uint64_t>(value);
    const std::uint64_t digits = (bits & (kOne - 1)) | kOne;
    bins_[(bits >> 52) / 32] += __uint128_t{digits} << (bits >> 52) % 32;
  }

  // Adds `count` units of the last digit of bin `bin`, moved up by `shift` bits.
  void add_digits(std::size_t bin, std::uint64_t count, int shift) {
    bins_[bin] += __uint128_t{count} << shift;
  }

  void add(const ExactSum& other) {
    for (std::size_t i = 0; i < bins_.size(); ++i) bins_[i] += other.bins_[i];
    rest_ += other.rest_;
  }

  double value() const {
    double sum = rest_;
    for (std::size_t i = 0; i < bins_.size(); ++i) {
      if (bins_[i] != 0)
        sum += std::ldexp(static_cast<double>(bins_[i]), static_cast<int>(32 * i) - 1075);
    }
    return sum;
  }

 private:
  static constexpr std::uint64_t kOne = std::uint64_t{1} << 52;

  std::array<__uint128_t, 64> bins_ = {};
  double rest_ = 0;
};

}  // namespace keyrow
