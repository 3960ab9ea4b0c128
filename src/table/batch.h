// The checks on a batch that read none of its arrays.
#pragma once

#include <span>

#include "keyrow/lookup.h"

namespace keyrow {

void check_sizes(const JaggedBatch& batch);

// The same, and that the features read inputs that it has.
void check_batch(std::span<const Feature> features, const JaggedBatch& batch);

}  // namespace keyrow
