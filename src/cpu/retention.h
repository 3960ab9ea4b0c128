// Admission and eviction: what a step does besides updating rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "backend/backend.h"
#include "cpu/usage_tracker.h"
#include "cpu/waiting_keys.h"

namespace keyrow::cpu {

// make() returns null for a table that uses neither.
struct Retention {
  static std::unique_ptr<Retention> make(const TableOptions& options);

  std::uint64_t min_count;
  std::optional<UsageTracker> rows;    // With max_rows or ttl_steps.
  std::optional<WaitingKeys> waiting;  // With min_count above 1.
  // Rises with each step that ages the table. It starts high, so that subtracting an age cannot
  // wrap.
  std::uint64_t clock = std::uint64_t{1} << 63;

  std::size_t bytes() const {
    return (rows ? rows->bytes() : 0) + (waiting ? waiting->bytes() : 0);
  }
};

// Makes room for all that retain() may add or remove.
void reserve_retention(std::span<const StepJob> jobs);

// Ages each table by a step, counts the ids that had a gradient, admits, and then evicts.
void retain(std::span<const StepJob> jobs) noexcept;

}  // namespace keyrow::cpu
