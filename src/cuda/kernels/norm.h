// Adds the squares of each row's summed gradient into exact bins.
#pragma once

#include <cuda/std/bit>

#include "cuda/kernels/update.h"
#include "cuda/tasks/norm.h"

namespace keyrow::gpu {

struct NoCarry {};

KEYROW_INLINE NoCarry carry_of(const AddSquares& /*task*/) { return {}; }

KEYROW_INLINE double partial_sum(const AddSquares& task, const Lane& lane, NoCarry& /*carry*/) {
  const SegmentReader reader(task, lane);
  double sum = 0;
  for (std::uint32_t column = lane.column; column < reader.rows.pitch; column += lane.step) {
    sum += squares<double>(reader.sum<float>(column), column, reader.rows.dim);
  }
  return sum;
}

KEYROW_INLINE void finish(const AddSquares& task, const Lane& lane, const NoCarry& /*carry*/,
                          double total) {
  if (lane.column != 0 || total == 0) return;
  constexpr std::uint64_t kOne = std::uint64_t{1} << 52;
  const auto bits = cuda::std::bit_cast<std::uint64_t>(total);
  const std::uint64_t exponent = bits >> 52 & 0x7ff;
  const std::uint64_t fraction = bits & (kOne - 1);
  const Target& target = task.targets.of(task.segments.items[lane.item].label);
  SquareBins& bins = task.bins[(&target - task.targets.items) * task.copies +
                               static_cast<std::uint32_t>(lane.item) % task.copies];
  if (exponent == 0x7ff) {
    return atomic(fraction == 0 ? bins.infinities : bins.nans).store(1, kRelaxed);
  }
  const __uint128_t value = __uint128_t{fraction | kOne} << exponent % 32;
  std::uint64_t* digits = bins.digits[exponent / 32];
  KEYROW_UNROLL
  for (int d = 0; d < 3; ++d) {
    atomic(digits[d]).fetch_add(static_cast<std::uint32_t>(value >> 32 * d), kRelaxed);
  }
}

}  // namespace keyrow::gpu
