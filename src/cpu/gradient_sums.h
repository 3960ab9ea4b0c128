// Turns pending gradients into one summed gradient per row.
//
// A task takes the rows of one table that hash to its part, groups their entries, and hands the
// sums on in blocks that stay in the first-level cache. A row's sum is made by one thread, in the
// order of its occurrences, so the bits do not depend on how the work is split.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "backend/backend.h"
#include "cpu/kernels.h"

namespace keyrow::cpu {

struct SumBlock {
  std::size_t job;
  int worker;  // Below num_threads().
  const RowId* ids;
  std::size_t count;
  float* sums;  // `count` rows of the table's dim.
};

// Calls `consume`, from several threads, until it has seen each touched row once. Whatever can
// throw here happens before `ready` is called, and that before the first of those calls.
void for_each_gradient_sum(std::span<const StepJob> jobs, const std::function<void()>& ready,
                           const std::function<void(const SumBlock&)>& consume);

}  // namespace keyrow::cpu
