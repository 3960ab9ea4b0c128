// Turns pending gradients into one summed gradient per row.
//
// A task takes one table, or those of its rows that hash to one part. A row's sum is made by one
// thread, in the order of its occurrences, so the bits depend neither on how the work is split nor
// on which of the two ways of summing is taken.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "backend/backend.h"
#include "cpu/kernels.h"

namespace keyrow::cpu {

struct SumBlock {
  std::size_t job;
  int worker;      // Below num_threads().
  float* scratch;  // The worker's own, with room for a row and its state as floats.
  const RowId* ids = nullptr;
  std::size_t count = 0;
  float* sums = nullptr;  // `count` rows of the table's dim.
  bool is_first = false;  // Whether this is its task's first block.
};

using SumConsumer = std::function<void(const SumBlock&)>;

// Calls `consume`, from several threads, until it has seen each touched row once. Whatever can
// throw here happens before `ready` is called, and that before the first of those calls.
void for_each_gradient_sum(std::span<const StepJob> jobs, const std::function<void()>& ready,
                           const SumConsumer& consume);

}  // namespace keyrow::cpu
