// From a model's options to update rules.
#pragma once

#include <cstdint>

#include "keyrow/countnet.h"
#include "keyrow/rules.h"

namespace keyrow::learn {

// Throws std::invalid_argument unless a model can be made. Its tables check their own options.
void check_options(const CountNetOptions& options);
void check_columns(const char* operation, const ColumnNames& columns);

// Of the step with this number, from 1.
double rate_factor(const RateSchedule& schedule, std::uint64_t step);

UpdateRule vector_rule(const Recipe& recipe, double factor);
UpdateRule dense_rule(const Recipe& recipe, double factor);

}  // namespace keyrow::learn
