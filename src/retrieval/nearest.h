// The items whose vectors lie nearest to a query, by the inner products of Ranker::vectors().
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "retrieval/model_arrays.h"
#include "retrieval/top_items.h"

namespace keyrow::retrieval {

// For each query, its `counts` best items in order. A query is a row of user vectors. Without
// `search` it scans all items, as it does for a query that `search` has found too few for.
std::vector<std::vector<Scored>> nearest_items(const ModelArrays& model,
                                               MatrixView<const float> queries,
                                               std::span<const std::size_t> counts,
                                               const VectorSearch* search);

}  // namespace keyrow::retrieval
