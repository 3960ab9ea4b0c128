// Makes one query's list, by each of the methods. These are Answers; see queries.h.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "retrieval/candidates.h"

namespace keyrow::retrieval {

struct ListRequest {
  const ModelArrays& model;
  const RankOptions& options;
  const History& history;
  Candidates& candidates;
  std::optional<std::span<const Scored>> nearest;
};

std::size_t recommended_list(const ListRequest& request, std::vector<Scored>& list);

// The history is the one item.
std::size_t similar_list(const ListRequest& request, std::vector<Scored>& list);

}  // namespace keyrow::retrieval
