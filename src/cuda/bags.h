// A batch's bags, as offsets that kernels can rely on.
#pragma once

#include <vector>

#include "cuda/call.h"

namespace keyrow::gpu {

class CheckedBags {
 public:
  // Finds each input's ids. Bags in host memory are checked at once.
  CheckedBags(const Call& call, const JaggedBatch& batch);

  std::size_t id_count(std::size_t input) const { return starts_[input + 1] - starts_[input]; }

  // Queues the check of bags on the GPU, which sets refused() and posts a fault if they are bad. It
  // comes before the calls below. Without `pooled`, each id is a bag of its own.
  void check(const Call& call, const JaggedBatch& batch, bool pooled);

  Bags of(std::size_t input, bool pooled) const;
  const std::uint32_t* offsets() const { return offsets_.data(); }  // Null for uniform bags.
  std::uint64_t* refused() const { return flags_.data(); }
  // A zero for the caller, which spares it a launch.
  std::uint64_t* counter() const { return flags_.data() + 1; }

 private:
  std::uint64_t* ragged() const { return flags_.data() + 2; }

  std::uint32_t samples_;
  std::vector<std::uint64_t> starts_;
  Buffer<std::uint64_t> flags_;
  Buffer<std::uint32_t> offsets_;
};

}  // namespace keyrow::gpu
