// Pending gradients to updated rows, or to their norm.
#pragma once

#include <functional>
#include <span>

#include "cuda/plan.h"

namespace keyrow::gpu {

Gradient keep(const Call& call, const Gradient& gradient);
void step(const Call& call, std::span<const StepJob> jobs, const std::function<void()>& ready);
double squared_norm(const Call& call, std::span<const StepJob> jobs);

}  // namespace keyrow::gpu
