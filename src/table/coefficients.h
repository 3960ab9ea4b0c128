// From an update rule to what the back ends work with.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/backend.h"
#include "keyrow/rules.h"

namespace keyrow {

// `step` counts from 1.
math::Coefficients coefficients(const UpdateRule& rule, std::uint64_t step);

StateLayout state_layout(const UpdateRule& rule, std::size_t dim);

// Rules of the same kind keep the same state.
math::RuleKind state_kind(const UpdateRule& rule);

bool maximizes(const UpdateRule& rule);

}  // namespace keyrow
