// Admission and eviction: what a step does besides updating rows. The host reads nothing back.
#pragma once

#include <span>
#include <vector>

#include "cuda/plan.h"
#include "cuda/tasks/admission.h"
#include "cuda/tasks/eviction.h"

namespace keyrow::gpu {

class Retention {
 public:
  // Takes all the memory that run() needs, also for the rows that it may admit.
  Retention(const Call& call, std::span<const StepJob> jobs);

  // Ages each table by a step, counts the ids that had a gradient, admits, and then evicts.
  void run() const;

 private:
  struct Table {
    GpuStore* store;
    std::uint64_t max_count;  // After this step.
  };

  void add_eviction(const Table& table, const KeySet& set, const SetView& view,
                    std::uint64_t factor);
  void admit() const;
  void select_and_evict() const;

  const Call& call_;
  std::vector<Table> tables_;
  std::vector<EvictionSet> evictions_;
  std::size_t use_count_ = 0;
  std::size_t ids_ = 0;
  std::size_t waiting_ids_ = 0;
  std::size_t eviction_threads_ = 0;
  int shift_ = 0;
  bool expires_ = false;
  bool may_overflow_ = false;
  std::uint64_t rank_bounds_[kRankFields] = {0, 0, ~std::uint64_t{0}};

  Buffer<TableView> views_;
  Buffer<Uses> uses_;
  Buffer<std::uint64_t> min_counts_;
  Buffer<Miss> misses_;
  Buffer<std::uint64_t> counts_;
  Buffer<std::uint64_t> sizes_;
  Buffer<EvictionSet> evictions_on_gpu_;
  Buffer<Selection> selections_;
};

}  // namespace keyrow::gpu
