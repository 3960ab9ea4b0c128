// Reading and scaling the gradients that wait for the next step, for clipping and loss scaling.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "keyrow/table.h"

namespace keyrow {

// The 2-norm over these tables, taken after each key's gradients are summed; nothing if none of
// them has a gradient. It is not finite if any gradient that would be applied is not.
std::optional<double> gradient_norm(std::span<const Table> tables);

// The same for each table by itself, all in one pass.
std::vector<std::optional<double>> gradient_norms(std::span<const Table> tables);

bool has_gradient(const Table& table);

// Multiplies what is pending now, and not what arrives later.
void scale_gradients(std::span<const Table> tables, double factor);

void drop_gradients(std::span<const Table> tables);

// A number that changes whenever the table's gradient_norm() may have.
std::uint64_t gradient_version(const Table& table);

}  // namespace keyrow
