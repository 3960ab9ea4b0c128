#include "keyrow/optimizer.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "keyrow/gradients.h"
#include "module.h"

namespace keyrow::bindings {

void bind_optimizer(nb::module_& module) {
  using AdagradValues = nb::init<double, double, double, double, double, bool>;
  using AdamValues = nb::init<double, double, double, double, double, bool, bool>;
  nb::class_<Sgd>(module, "Sgd").def(nb::init<double, double, bool>());
  nb::class_<Adagrad>(module, "Adagrad").def(AdagradValues());
  nb::class_<RowwiseAdagrad>(module, "RowwiseAdagrad").def(AdagradValues());
  nb::class_<Adam>(module, "Adam").def(AdamValues());
  nb::class_<AdamW>(module, "AdamW").def(AdamValues());
  nb::class_<Ftrl>(module, "Ftrl").def(nb::init<double, double, double, double, double>());
  module.def("validate_rule", [](const UpdateRule& rule) { validate(rule); });

  using Tables = const std::vector<Table>&;
  module.def(
      "gradient_norm", [](Tables tables) { return gradient_norm(tables); }, ReleaseGil());
  module.def(
      "gradient_norms", [](Tables tables) { return gradient_norms(tables); }, ReleaseGil());
  module.def(
      "scale_gradients", [](Tables tables, double factor) { scale_gradients(tables, factor); },
      ReleaseGil());
  module.def(
      "drop_gradients", [](Tables tables) { drop_gradients(tables); }, ReleaseGil());
  module.def("has_optimizer", &has_optimizer, ReleaseGil());
  module.def("has_gradient", &has_gradient, ReleaseGil());
  module.def("gradient_version", &gradient_version, ReleaseGil());

  nb::class_<Optimizer>(module, "Optimizer")
      .def(nb::init<>())
      .def(
          "add_group",
          [](Optimizer& optimizer, Tables tables, const UpdateRule& rule) {
            optimizer.add_group(tables, rule);
          },
          ReleaseGil())
      .def("set_rule", &Optimizer::set_rule, ReleaseGil())
      // Returns the names of the tables that have skipped updates.
      .def(
          "step",
          [](Optimizer& optimizer) {
            std::vector<std::string> names;
            for (const Table& table : optimizer.step()) names.push_back(table.options().name);
            return names;
          },
          ReleaseGil())
      .def("check", &Optimizer::check, ReleaseGil())
      .def("zero_grad", &Optimizer::zero_grad, ReleaseGil());
}

}  // namespace keyrow::bindings
