// Item vectors that span the leading singular vectors of the graph, found by subspace iteration.
#pragma once

#include <cstddef>
#include <vector>

#include "keyrow/table.h"
#include "retrieval/graph.h"

namespace keyrow::retrieval {

// One iteration on the table's rows: each user pools the rows of its items, each item pools those
// of its users, and the columns are made orthogonal in their order. So the first columns of any
// number are vectors in their own right. A new item starts from the table's initializer.
void iterate_subspace(const Graph& graph, Table& items);

// In the order of the graph's items.
struct UnitVectors {
  std::vector<float> values;
  std::vector<float> lengths;  // As in ItemStats.
};

UnitVectors unit_vectors(std::span<const Key> keys, const Table& items);

}  // namespace keyrow::retrieval
