// The checks on a batch.
#pragma once

#include <span>

#include "backend/bags.h"
#include "keyrow/lookup.h"

namespace keyrow {

// These two read none of its arrays.
void check_sizes(const JaggedBatch& batch);

// The same, and that the features read inputs that it has.
void check_batch(std::span<const Feature> features, const JaggedBatch& batch);

// check_batch(), and then the bags themselves, which must be in host memory.
HostBags checked_bags(std::span<const Feature> features, const JaggedBatch& batch);

}  // namespace keyrow
