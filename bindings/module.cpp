#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "keyrow/errors.h"
#include "keyrow/runtime.h"

NB_MODULE(_core, module) {
  using namespace keyrow::bindings;
  nb::set_leak_warnings(false);  // Autograd graphs and daemon threads may hold objects at exit.
  nb::register_exception_translator([](const std::exception_ptr& error, void* /*payload*/) {
    try {
      std::rethrow_exception(error);
    } catch (const keyrow::OutOfMemory& refusal) {
      PyErr_SetString(PyExc_MemoryError, refusal.what());
    }
  });
  module.def("instruction_set", &keyrow::instruction_set);
  bind_device(module);
  bind_memory(module);
  bind_table(module);
  bind_lookup(module);
  bind_optimizer(module);
  bind_snapshot(module);
  bind_gather(module);
  bind_data(module);
}
