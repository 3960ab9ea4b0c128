#include "table/options.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/error.h"
#include "base/xxh64.h"

namespace keyrow {
namespace {

constexpr std::int64_t kLargestDim = 8192;
constexpr std::ptrdiff_t kLongestName = 128;

void check_finite(const char* name, double value) {
  if (!(std::abs(value) <= std::numeric_limits<float>::max())) {
    fail("table", "init's ", name, " = ", value, " must be a finite float32");
  }
}

void check(const Uniform& init) {
  check_finite("low", init.low);
  check_finite("high", init.high);
  if (init.low > init.high)
    fail("table", "init's low = ", init.low, " is above high = ", init.high);
}

void check(const Constant& init) { check_finite("value", init.value); }

void check(const auto& normal) {
  check_finite("mean", normal.mean);
  check_finite("std", normal.std);
  if (normal.std < 0) fail("table", "init's std = ", normal.std, " is negative");
}

math::InitialRule make_rule(bool normal, double center, double scale, double mass) {
  return {.seed = 0,
          .normal = normal,
          .center = static_cast<float>(center),
          .scale = static_cast<float>(scale),
          .mass = static_cast<float>(mass)};
}

math::InitialRule shape_of(const Uniform& init) {
  return make_rule(false, (init.low + init.high) / 2, (init.high - init.low) / 2, 1);
}

math::InitialRule shape_of(const Constant& init) { return make_rule(false, init.value, 0, 1); }

math::InitialRule shape_of(const Normal& init) {
  return make_rule(true, init.mean, init.std * std::numbers::sqrt2, 1);
}

math::InitialRule shape_of(const TruncatedNormal& init) {
  constexpr double kWithinTwoDeviations = 0.9544997361;
  return make_rule(true, init.mean, init.std * std::numbers::sqrt2, kWithinTwoDeviations);
}

}  // namespace

void validate(const TableOptions& options) {
  const auto starts_character = [](char byte) { return (byte & 0xc0) != 0x80; };
  const std::ptrdiff_t length = std::ranges::count_if(options.name, starts_character);
  if (length < 1 || length > kLongestName) {
    fail("table", "the name has ", length, " characters, and must have 1 to ", kLongestName);
  }
  if (options.dim < 1 || options.dim > kLargestDim) {
    fail("table", "dim = ", options.dim, " must be from 1 to ", kLargestDim);
  }
  for (const auto& [name, value] : {std::pair("min_count", options.min_count),
                                    {"max_rows", options.max_rows.value_or(1)},
                                    {"ttl_steps", options.ttl_steps.value_or(1)}}) {
    if (value < 1) fail("table", name, " = ", value, " must be at least 1");
  }
  std::visit([](const auto& init) { check(init); }, options.init);
}

math::InitialRule initial_rule(const TableOptions& options) {
  math::InitialRule rule =
      std::visit([](const auto& init) { return shape_of(init); }, options.init);
  rule.seed = derive(options.seed, xxh64(options.name));
  return rule;
}

}  // namespace keyrow
