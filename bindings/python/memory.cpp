// Memory from the engine's pool, as DLPack capsules that a framework adopts.
#include "keyrow/frontend/memory.h"

#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "module.h"

namespace keyrow::bindings {

void bind_memory(nb::module_& module) {
  module.def("require_memory", &require_memory);
  module.def("empty_bytes", [](std::size_t count) {
    auto block = std::make_unique<Block>(count, 1);
    void* data = block->data();
    return nb::ndarray<nb::numpy, std::uint8_t>(data, {count}, capsule_of(std::move(block)));
  });
  // `code` and `bits` are those of a DLPack data type.
  module.def("empty",
             [](const std::vector<std::size_t>& shape, std::uint8_t code, std::uint8_t bits) {
               auto block = std::make_unique<Block>(Block::of_shape(shape, bits / 8));
               void* data = block->data();
               return nb::ndarray<>(data, shape.size(), shape.data(), capsule_of(std::move(block)),
                                    nullptr, {code, bits, 1}, nb::device::cpu::value);
             });
}

}  // namespace keyrow::bindings
