// The forward pass on the CPU, and the gradient of its weights.
#pragma once

#include <memory>
#include <span>

#include "backend/backend.h"
#include "cpu/plan.h"

namespace keyrow::cpu {

// Finds every id's row, inserts the missing ones, then pools.
std::shared_ptr<const CpuPlan> lookup(const LookupRequest& request);

void weight_gradient(const CpuPlan& plan, MatrixView<const float> gradient,
                     std::span<float> result);

}  // namespace keyrow::cpu
