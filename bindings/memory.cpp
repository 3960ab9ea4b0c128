// Memory from the engine's pool, as DLPack capsules that torch adopts.
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "base/buffer.h"
#include "base/region.h"

namespace keyrow::bindings {

void bind_memory(nb::module_& module) {
  // Raises MemoryError unless this process could take so many more bytes. Mapping them, untouched,
  // is what tests its limits on address space.
  module.def("require_memory", [](std::size_t bytes) {
    expect_memory(bytes);
    const Region trial(bytes);
  });
  module.def("empty_bytes", [](std::size_t count) {
    auto block = std::make_unique<Block>(count, 1);
    void* data = block->data();
    return nb::ndarray<nb::numpy, std::uint8_t>(data, {count}, capsule_of(std::move(block)));
  });
  // `code` and `bits` are those of a DLPack data type.
  module.def("empty",
             [](const std::vector<std::size_t>& shape, std::uint8_t code, std::uint8_t bits) {
               std::size_t count = 1;
               for (const std::size_t size : shape) {
                 if (__builtin_mul_overflow(count, size, &count)) throw std::bad_alloc();
               }
               auto block = std::make_unique<Block>(count, bits / 8);
               void* data = block->data();
               return nb::ndarray<>(data, shape.size(), shape.data(), capsule_of(std::move(block)),
                                    nullptr, {code, bits, 1}, nb::device::cpu::value);
             });
}

}  // namespace keyrow::bindings
