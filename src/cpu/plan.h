// What a lookup on the CPU leaves for its backward pass. It owns copies of all that it needs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backend/backend.h"
#include "backend/bags.h"
#include "base/buffer.h"
#include "base/small_blocks.h"
#include "cpu/store.h"

namespace keyrow::cpu {

struct FeaturePlan {
  // Valid only while the table lives, which the table layer ensures for the features it asks about.
  CpuStore* store;
  std::uint64_t releases;  // RowStorage::releases() at the time of the lookup.
  std::size_t column;

  std::size_t first;  // The position of the feature's first id in the batch.
  std::size_t count;
  RowId* ids;

  std::size_t bags;
  const std::uint32_t* offsets;  // Null when bag b is id b alone.
  const float* weights;          // Per id, or null.
  float* scales;                 // Per bag, for a mean; or null.

  bool counts;                   // Whether its ids count towards admission and eviction.
  const Key* waiting = nullptr;  // The ids that count and had no row.
  std::size_t waiting_count = 0;
  const std::uint32_t* repeats = nullptr;  // JaggedBatch::repeats, by id; or null.
  const std::uint32_t* waiting_repeats = nullptr;

  std::size_t bag_start(std::size_t bag) const { return offsets != nullptr ? offsets[bag] : bag; }

  // The row of id `i`, unless that row has been removed since the lookup.
  RowId live_row(std::size_t i) const {
    return store->rows().released_since(ids[i], releases) ? kNoRow : ids[i];
  }
};

struct CpuPlan final : DevicePlan {
  explicit CpuPlan(const LookupRequest& request);

  bool is_current() const override;
  void keep_waiting_keys(FeaturePlan& feature, IntView keys);

  HostBags bags;
  ShortList<FeaturePlan> features;
  std::size_t id_count = 0;  // Over all features.

 private:
  Buffer<RowId> ids_;
  Buffer<float> weights_;
  Buffer<float> scales_;
  Buffer<std::uint32_t> repeats_;
  std::vector<Buffer<Key>> waiting_;
  std::vector<Buffer<std::uint32_t>> waiting_repeats_;
};

inline const FeaturePlan& feature_of(const PendingGradient& gradient) {
  return static_cast<const CpuPlan&>(*gradient.plan).features[gradient.feature];
}

inline CpuStore& store_of(const StepJob& job) { return *static_cast<CpuStore*>(job.store); }

}  // namespace keyrow::cpu
