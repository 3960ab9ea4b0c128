#include "module.h"

namespace keyrow::bindings {

void bind_exports(nanobind::module_& /*module*/) {}

}  // namespace keyrow::bindings
