#include "keyrow/data/split_binary.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "module.h"

namespace keyrow::bindings {

void bind_split_binary(nb::module_& module) {
  using data::BinaryColumn;
  nb::class_<BinaryColumn>(module, "BinaryColumn")
      .def(nb::init<std::filesystem::path, std::string>());
  module.def(
      "read_batch",
      [](const std::vector<const BinaryColumn*>& columns, std::uint64_t first,
         const MutableArray& labels, const MutableArray& dense, const MutableArray& keys,
         const MutableArray& lengths, bool must_be_finite) {
        data::read_batch(
            columns, first,
            {span_of<float>({"read", "labels"}, labels), span_of<float>({"read", "numbers"}, dense),
             span_of<Key>({"read", "keys"}, keys),
             span_of<std::int32_t>({"read", "lengths"}, lengths), must_be_finite});
      },
      ReleaseGil());
}

}  // namespace keyrow::bindings
