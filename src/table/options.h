// From a table's options to what the back ends work with.
#pragma once

#include "keyrow/options.h"
#include "math/initial.h"

namespace keyrow {

math::InitialRule initial_rule(const TableOptions& options);

}  // namespace keyrow
