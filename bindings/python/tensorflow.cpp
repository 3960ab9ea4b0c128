#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "../tensorflow/ops.h"
#include "../tensorflow/shared_tables.h"
#include "arrays.h"
#include "module.h"

namespace keyrow::bindings {

void bind_tensorflow(nanobind::module_& module) {
  using tensorflow::SharedTable;
  nb::class_<SharedTable>(module, "SharedTable")
      .def_ro("id", &SharedTable::id)
      .def_ro("optimizer", &SharedTable::optimizer)
      // With a rule, the state starts afresh.
      .def(
          "set_owner",
          [](SharedTable& shared, std::int64_t owner, const std::optional<UpdateRule>& rule) {
            const std::lock_guard lock(shared.step_mutex);
            if (rule) shared.optimizer = Optimizer({&shared.table, 1}, *rule);
            shared.owner = owner;
          },
          nb::arg("owner"), nb::arg("rule").none(), ReleaseGil());
  module.def("share_table", &tensorflow::share_table);

  module.def("register_tensorflow_ops", [](nb::handle on_skipped_updates) {
    tensorflow::set_skip_listener(
        [listener = on_skipped_updates.inc_ref()](const std::vector<std::string>& tables) {
          if (!nb::is_alive()) return;
          const nb::gil_scoped_acquire acquire;
          try {
            listener(tables);
          } catch (const nb::python_error& error) {  // A filter has made the warning an error.
            throw std::runtime_error(nb::str(error.value()).c_str());
          }
        });
    return tensorflow::register_ops();
  });
}

}  // namespace keyrow::bindings
