// What a lookup on a GPU leaves for its backward pass. It owns copies of all that it needs.
#pragma once

#include <vector>

#include "cuda/bags.h"
#include "cuda/store.h"
#include "cuda/tasks/gradients.h"

namespace keyrow::gpu {

struct FeaturePlan {
  // Valid only while the table lives, which the table layer ensures for the features it asks about.
  GpuStore* store;
  std::uint64_t epoch;
  std::size_t column;
  std::size_t count;  // Of its ids.
  Bags bags;
  RowId* ids;
  float* scales;                 // Per bag, for a mean; or null.
  Key* keys;                     // A copy of its keys, if they may wait for admission.
  bool counts;                   // Whether its ids count towards admission and eviction.
  const std::uint32_t* repeats;  // Per id; or null.
  std::uint64_t repeat_count;    // No key has more.
};

class GpuPlan final : public DevicePlan {
 public:
  // Checks the bags: at once if they are in host memory, and otherwise in kernels.
  GpuPlan(const Call& call, const LookupRequest& request);

  RowId* ids() const { return ids_.data(); }
  const float* weights() const { return weights_.data(); }
  std::uint64_t* refused() const { return bags_.refused(); }
  std::uint64_t* miss_count() const { return bags_.counter(); }

  // `gradient` is at the feature's first column. The table must be locked.
  Source source(std::size_t feature, const float* gradient, std::size_t stride) const;

  std::vector<FeaturePlan> features;
  std::size_t id_count = 0;  // Over all features.

 private:
  CheckedBags bags_;
  Buffer<RowId> ids_;
  Buffer<float> weights_;
  Buffer<float> scales_;
  Buffer<Key> keys_;
  Buffer<std::uint32_t> repeats_;
};

inline const GpuPlan& plan_of(const PendingGradient& gradient) {
  return static_cast<const GpuPlan&>(*gradient.plan);
}

inline const FeaturePlan& feature_of(const PendingGradient& gradient) {
  return plan_of(gradient).features[gradient.feature];
}

inline GpuStore& store_of(const StepJob& job) { return *static_cast<GpuStore*>(job.store); }

template <class Item>
Runs<Item> runs_of(const Buffer<Item>& items, std::size_t count) {
  return {items.data(), static_cast<std::uint32_t>(count)};
}

}  // namespace keyrow::gpu
