#include "module.h"

#include <nanobind/stl/string_view.h>

#include <cstring>
#include <system_error>

#include "arrays.h"
#include "keyrow/errors.h"
#include "keyrow/frontend/spare_threads.h"
#include "keyrow/runtime.h"

NB_MODULE(_core, module) {
  using namespace keyrow::bindings;
  nb::set_leak_warnings(false);  // Autograd graphs and daemon threads may hold objects at exit.
  nb::register_exception_translator([](const std::exception_ptr& error, void* /*payload*/) {
    try {
      std::rethrow_exception(error);
    } catch (const keyrow::OutOfMemory& refusal) {
      PyErr_SetString(PyExc_MemoryError, refusal.what());
    } catch (const std::system_error& failure) {
      // Paths need not be UTF-8. Given the number, OSError makes itself the right subclass.
      const nb::object text = nb::steal(PyUnicode_DecodeFSDefault(failure.what()));
      PyErr_SetObject(PyExc_OSError, nb::make_tuple(failure.code().value(), text).ptr());
    } catch (const std::invalid_argument& refusal) {
      PyErr_SetObject(PyExc_ValueError,
                      nb::steal(PyUnicode_DecodeUTF8(refusal.what(), std::strlen(refusal.what()),
                                                     "backslashreplace"))
                          .ptr());
    }
  });
  module.def("instruction_set", &keyrow::instruction_set);
  module.def("num_threads", &keyrow::num_threads);
  module.def("set_num_threads", &keyrow::set_num_threads);
  module.def("start_spare_threads", &keyrow::start_spare_threads, ReleaseGil());
  bind_device(module);
  bind_memory(module);
  bind_table(module);
  bind_lookup(module);
  bind_plain_tensors(module);
  bind_optimizer(module);
  bind_snapshot(module);
  bind_checkpoint(module);
  bind_gather(module);
  bind_interaction(module);
  bind_shard(module);
  bind_cells(module);
  bind_records(module);
  bind_generator(module);
  bind_split_binary(module);
  bind_padding(module);
  bind_countnet(module);
  bind_retrieval(module);
  bind_exports(module);
  bind_scorer(module);
  bind_served_model(module);
  bind_served_recommender(module);
  bind_requests(module);
  bind_tensorflow(module);
}
