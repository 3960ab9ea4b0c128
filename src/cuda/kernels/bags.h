// Checking offsets and lengths that lie on the GPU. No later kernel reads offsets that were
// refused.
#pragma once

#include "cuda/kernels/atomics.h"
#include "cuda/platform.h"
#include "cuda/tasks/bags.h"

namespace keyrow::gpu {

KEYROW_INLINE void run(const ReadLengths& task, std::size_t i) {
  const std::int64_t length = i == 0 ? 0 : task.lengths[i - 1];
  const bool valid = length >= 0 && length <= task.ids;
  task.offsets[i] = valid ? static_cast<std::uint32_t>(length) : platform::kSaturated;
}

KEYROW_INLINE void run(const CheckOffsets& task, std::size_t bag) {
  const std::int64_t offset = bag < task.given_count ? task.given[bag] : task.ids;
  const std::int64_t before = bag == 0 ? 0 : task.given[bag - 1];
  bool valid = offset >= before;
  if (bag > 0 && (offset <= before || offset - 1 != before)) {
    const auto ragged = atomic(task.ragged[(bag - 1) / task.samples]);
    if (ragged.load(kRelaxed) == 0) ragged.store(1, kRelaxed);
  }
  if (bag % task.samples == 0) {
    valid &= static_cast<std::uint64_t>(offset) == task.input_starts[bag / task.samples];
  }
  if (!valid) atomic(*task.refused).store(1, kRelaxed);
  if (task.offsets != task.given.data) task.offsets[bag] = static_cast<std::uint32_t>(offset);
}

KEYROW_INLINE void run(const ReportBadBags& task, std::size_t /*thread*/) {
  if (*task.refused == 0) return;
  post_fault(task.faults, first_fault(task.given, task.given_count, task.format, task.ids), false);
}

}  // namespace keyrow::gpu
