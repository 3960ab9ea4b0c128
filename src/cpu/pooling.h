// Pools the features of a lookup, on all threads.
#pragma once

#include <span>

#include "cpu/kernels.h"

namespace keyrow::cpu {

// Each task has all bags of one feature.
void pool(std::span<const PoolTask> features);

}  // namespace keyrow::cpu
