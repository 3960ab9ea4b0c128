// The arguments of the kernels that apply an optimizer to the touched rows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/tasks/sums.h"

namespace keyrow::gpu {

template <class Rule>
struct UpdateRows : Sums {};
struct UpdateRowwise : Sums {};

}  // namespace keyrow::gpu
