// Memory from the engine's pool, as DLPack capsules that torch adopts.
#include <array>
#include <memory>

#include "arrays.h"
#include "base/buffer.h"

namespace keyrow::bindings {

void bind_memory(nb::module_& module) {
  module.def("empty_floats", [](std::size_t rows, std::size_t columns) {
    auto block = std::make_unique<Block>(rows, columns * sizeof(float));
    const nb::capsule owner(block.get(),
                            [](void* held) noexcept { delete static_cast<Block*>(held); });
    return nb::ndarray<float>(block.release()->data(), {rows, columns}, owner);
  });
}

}  // namespace keyrow::bindings
