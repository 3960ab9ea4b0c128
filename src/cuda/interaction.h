// A GPU's side of keyrow/frontend/interaction.h.
#pragma once

#include "backend/interaction.h"
#include "cuda/call.h"
#include "keyrow/arrays.h"

namespace keyrow::gpu {

void interact(const Call& call, const Vectors<const float>& vectors, MatrixView<float> result);

void interaction_gradient(const Call& call, const Vectors<const float>& vectors,
                          MatrixView<const float> upstream, const Vectors<float>& gradients);

}  // namespace keyrow::gpu
