// Runs many queries on all threads. Those that need a search among all vectors share its scans.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>

#include "retrieval/candidates.h"

namespace keyrow::retrieval {

using ReadHistory = std::function<void(std::size_t query, History& history)>;

// Is first called without `nearest`. It returns 0 if it has dealt with the query. Otherwise it is
// called once more, with as many items nearest to the history's direction as it has returned.
using Answer =
    std::function<std::size_t(std::size_t query, const History& history, Candidates& candidates,
                              std::optional<std::span<const Scored>> nearest)>;

// Returns the number of searches. Of the options, `search` and `bias_factor` apply.
std::size_t run_queries(const ModelArrays& model, std::size_t count, const RankOptions& options,
                        const ReadHistory& read, const Answer& answer);

}  // namespace keyrow::retrieval
