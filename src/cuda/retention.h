// Admission and eviction: what a step does besides updating rows. The host reads nothing back.
#pragma once

#include <span>
#include <vector>

#include "cuda/eviction.h"
#include "cuda/plan.h"
#include "cuda/tasks/admission.h"

namespace keyrow::gpu {

class Retention {
 public:
  // Takes all the memory that run() needs, also for the rows that it may admit.
  Retention(const Call& call, std::span<const StepJob> jobs);

  // Ages each table by a step, counts the ids that had a gradient, admits, and then evicts.
  void run();

 private:
  struct Table {
    GpuStore* store;
    std::uint64_t max_count;  // After this step.
    std::size_t ids;
  };

  void add_eviction(const Table& table, KeySet& set, const SetView& view, std::uint64_t factor);
  void admit() const;

  const Call& call_;
  std::vector<Table> tables_;
  Evictions evictions_;
  std::size_t use_count_ = 0;
  std::size_t ids_ = 0;
  std::size_t waiting_ids_ = 0;
  int shift_ = 0;

  Buffer<TableView> views_;
  Buffer<Uses> uses_;
  Buffer<std::uint64_t> min_counts_;
  Buffer<Miss> misses_;
  Buffer<std::uint64_t> counts_;
  Buffer<std::uint64_t> sizes_;
};

}  // namespace keyrow::gpu
