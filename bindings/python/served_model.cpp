#include "module.h"

namespace keyrow::bindings {

void bind_served_model(nanobind::module_& /*module*/) {}

}  // namespace keyrow::bindings
