// From an update rule to what the back ends work with.
#pragma once

#include <array>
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

// In the order of math::RuleKind, as checkpoints and snapshots spell them.
constexpr std::array kRuleNames = {"sgd", "adagrad", "rowwise_adagrad", "adam", "amsgrad", "ftrl"};
inline const char* name_of(math::RuleKind rule) { return kRuleNames.at(static_cast<int>(rule)); }

bool maximizes(const UpdateRule& rule);

}  // namespace keyrow
