#include "module.h"

namespace keyrow::bindings {

void bind_tensorflow(nanobind::module_& /*module*/) {}

}  // namespace keyrow::bindings
