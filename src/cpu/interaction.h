// The CPU's side of keyrow/frontend/interaction.h.
#pragma once

#include "backend/interaction.h"
#include "keyrow/arrays.h"

namespace keyrow::cpu {

void interact(const Vectors<const float>& vectors, MatrixView<float> result);

void interaction_gradient(const Vectors<const float>& vectors, MatrixView<const float> upstream,
                          const Vectors<float>& gradients);

}  // namespace keyrow::cpu
