// Sums a table's gradients in the order of the bags, into a place for each distinct row. That needs
// no sort and has no branch to mispredict, but the sums must fit the cache.
#pragma once

#include "cpu/gradient_sums.h"
#include "cpu/numbering.h"

namespace keyrow::cpu {

// One thread's working memory.
class ScatteredSums {
 public:
  // The buffer sizes that are enough for each job that was added.
  struct Capacity {
    // Returns false, and changes nothing, if the job is too large for this method.
    bool add(const StepJob& job, std::size_t job_ids);

    std::size_t ids = 0;
    std::size_t floats = 0;
  };

  explicit ScatteredSums(const Capacity& capacity);

  // Returns false, having done nothing, if there are too many distinct rows. `block` comes with its
  // job and worker filled in.
  bool run(const StepJob& job, std::size_t ids, SumBlock block, const SumConsumer& consume);

 private:
  bool number_rows(const StepJob& job, std::size_t ids);

  Numberer numberer_;
  Buffer<RowId> numbers_;
  Buffer<float> sums_;
};

}  // namespace keyrow::cpu
