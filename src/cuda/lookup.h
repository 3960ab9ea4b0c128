// The forward pass on a GPU, and the gradient of its weights. One launch of each kernel serves all
// features.
#pragma once

#include <memory>

#include "cuda/plan.h"

namespace keyrow::gpu {

std::shared_ptr<const GpuPlan> lookup(const Call& call, const LookupRequest& request);

void weight_gradient(const Call& call, const GpuPlan& plan, MatrixView<const float> gradient,
                     std::span<float> result);

}  // namespace keyrow::gpu
