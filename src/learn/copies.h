// Finds rows that are copies of others, as oversampling and bootstraps make them.
//
// A copy would meet its original's label in the counts of its rare ids. The model would learn to
// trust those counts, and score new rows badly. So the copies' weights go to the original.
#pragma once

#include <optional>
#include <vector>

#include "learn/examples.h"

namespace keyrow::learn {

// Each row's weight with the copies merged, or nothing if the rows have no copies. Rows also repeat
// by nature, but then they have common values, or their labels differ now and then.
std::optional<std::vector<float>> merged_weights(const CheckedExamples& examples,
                                                 const ColumnNames& columns);

}  // namespace keyrow::learn
