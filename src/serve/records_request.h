// A request that is a JSON list of records.
#pragma once

#include <vector>

#include "serve/request_reader.h"

namespace keyrow::serve {

// One record after the other, each with a cell for each of the model's columns. As in a file of
// JSON Lines, the field `b` of the object `a` is the column `a.b`. Other fields are ignored.
std::vector<Cell> read_records(const ModelVersion& model, RequestReader& reader);

}  // namespace keyrow::serve
