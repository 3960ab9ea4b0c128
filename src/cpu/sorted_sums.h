// Sums a table's gradients row by row, having sorted its ids. This takes any number of ids, and
// hands the sums on in blocks that stay in the first-level cache.
#pragma once

#include "cpu/gradient_sums.h"
#include "cpu/grouping.h"

namespace keyrow::cpu {

// One thread's working memory.
class SortedSums {
 public:
  // The buffer sizes that are enough for each job that was added.
  struct Capacity {
    void add(const StepJob& job, std::size_t ids);

    std::size_t entries = 0;
    std::size_t terms = 0;
    std::size_t dim = 0;
  };

  explicit SortedSums(const Capacity& capacity);

  // Sums the rows that hash to `part` of `parts`. `block` comes with its job and worker filled in.
  void run(const StepJob& job, std::size_t part, std::size_t parts, SumBlock block,
           const SumConsumer& consume);

 private:
  Grouper grouper_;
  Buffer<Term> terms_;
  Buffer<float> sums_;
};

}  // namespace keyrow::cpu
