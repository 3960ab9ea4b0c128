#include "module.h"

namespace keyrow::bindings {

void bind_scorer(nanobind::module_& /*module*/) {}

}  // namespace keyrow::bindings
