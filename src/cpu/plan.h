// What a lookup on the CPU leaves for its backward pass. It owns copies of all that it needs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backend/backend.h"
#include "base/buffer.h"
#include "cpu/bags.h"
#include "cpu/store.h"

namespace keyrow::cpu {

struct FeaturePlan {
  // Valid only while the table lives, which the table layer sees to for the features it asks about.
  CpuStore* store;
  std::uint64_t releases;  // RowStorage::releases() at the time of the lookup.
  std::size_t column;

  std::size_t first;  // The feature's ids within the batch.
  std::size_t count;
  RowId* ids;

  std::size_t bags;
  const std::uint32_t* offsets;  // Null when bag b is id b alone.
  const float* weights;          // Per id, or null.
  float* scales;                 // Per bag, for a mean; or null.

  std::size_t bag_start(std::size_t bag) const { return offsets != nullptr ? offsets[bag] : bag; }

  // The row of id `i`, unless that row has gone since the lookup.
  RowId live_row(std::size_t i) const {
    return store->rows().released_since(ids[i], releases) ? kNoRow : ids[i];
  }
};

struct CpuPlan final : DevicePlan {
  explicit CpuPlan(const LookupRequest& request);

  Bags bags;
  std::vector<FeaturePlan> features;
  std::size_t id_count = 0;  // Over all features.

 private:
  Buffer<RowId> ids_;
  Buffer<float> weights_;
  Buffer<float> scales_;
};

}  // namespace keyrow::cpu
