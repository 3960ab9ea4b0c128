#include "keyrow/frontend/interaction.h"

#include "arrays.h"
#include "module.h"

namespace keyrow::bindings {

void bind_interaction(nb::module_& module) {
  static constexpr auto kInput = [](const char* name, const Array& array) {
    return matrix_of<const float>({"dot_interaction", name}, array);
  };
  static constexpr auto kOutput = [](const MutableArray& array) {
    return matrix_of<float>({"dot_interaction", "an output"}, array);
  };
  module.def(
      "interact",
      [](Device device, const Array& dense, const Array& sparse, const MutableArray& result) {
        interact(device, kInput("dense", dense), kInput("sparse", sparse), kOutput(result));
      },
      ReleaseGil());
  module.def(
      "interaction_gradient",
      [](Device device, const Array& dense, const Array& sparse, const Array& upstream,
         const MutableArray& to_dense, const MutableArray& to_sparse) {
        interaction_gradient(device, kInput("dense", dense), kInput("sparse", sparse),
                             kInput("the gradient", upstream), kOutput(to_dense),
                             kOutput(to_sparse));
      },
      ReleaseGil());
}

}  // namespace keyrow::bindings
