// Reads one part of a table, a few megabytes at a time.
#pragma once

#include "backend/backend.h"
#include "backend/placement.h"
#include "checkpoint/tensor_file.h"
#include "checkpoint/usage_estimate.h"

namespace keyrow::checkpoint {

// Throws unless its keys ascend, its usage is not negative, and its keys and values are fit for a
// table with these options.
void check_part(const Directory& directory, const TableRecord& record, const Part& part,
                const TableOptions& options);

// Puts this rank's keys of the part into a store that is being loaded, and has these options.
// `estimate` is null unless it must stand in for the saved usage.
void apply_part(const Directory& directory, const TableRecord& record, const Part& part,
                bool with_state, const UsageEstimate* estimate, const TableOptions& options,
                const Placement& placement, Store& store);

}  // namespace keyrow::checkpoint
