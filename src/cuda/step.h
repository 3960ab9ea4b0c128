// Pending gradients to updated rows, or to their norm.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "cuda/plan.h"

namespace keyrow::gpu {

Gradient keep(const Call& call, const Gradient& gradient);
void step(const Call& call, std::span<const StepJob> jobs, const std::function<void()>& ready);
std::vector<double> squared_norms(const Call& call, std::span<const StepJob> jobs);

}  // namespace keyrow::gpu
