#include "keyrow/device.h"

#include <stdexcept>

#include "arrays.h"

namespace keyrow::bindings {
namespace {

// From PyTorch's stable C interface. It needs no GIL, and knows each thread's own stream.
using StreamGetter = std::int32_t (*)(std::int32_t index, void** stream);
StreamGetter stream_getter = nullptr;

void* torch_stream(int index) {
  void* stream = nullptr;
  if (stream_getter(index, &stream) != 0) throw std::runtime_error("[cuda] torch gave no stream");
  return stream;
}

}  // namespace

void bind_device(nb::module_& module) {
  nb::class_<Device>(module, "Device")
      .def(nb::init<>())
      .def_static("cuda",
                  [](int index) {
                    return Device{DeviceType::kCuda, index};
                  })
      .def(
          "validate", [](Device device) { validate(device); }, ReleaseGil());
  module.def("follow_streams", [](std::uintptr_t getter) {
    stream_getter = reinterpret_cast<StreamGetter>(getter);  // NOLINT(*-int-to-ptr)
    set_cuda_stream_source(torch_stream);
  });
  module.def("synchronize", &synchronize, ReleaseGil());
}

}  // namespace keyrow::bindings
