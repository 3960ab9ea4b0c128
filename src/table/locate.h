// Plans without outputs, for gradients that come with their keys.
#pragma once

#include "keyrow/lookup.h"

namespace keyrow {

// The plan of an unpooled lookup of `keys`. It reads no row, and counts no miss.
Plan locate(const Table& table, IntView keys, LookupMode mode);

// Whether locate() would give the same, for the ids of this plan and LookupMode::kInsert.
bool is_current(const Plan& plan);

// What gradient_norm() would square if only this gradient, for a plan from locate(), were pending.
double squared_norm(const Plan& plan, const Gradient& gradient);

}  // namespace keyrow
