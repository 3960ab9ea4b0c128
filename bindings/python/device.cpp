#include "keyrow/device.h"

#include <atomic>
#include <stdexcept>

#include "exchange_api.h"
#include "module.h"

namespace keyrow::bindings {
namespace {

std::atomic<ExchangeApi::StreamGetter> stream_getter = nullptr;

// The engine calls this without the GIL, and with tables locked, so it cannot take the GIL either.
// The getter needs it only to report that a GPU is unusable, which follow_streams() rules out.
void* current_stream(int index) {
  void* stream = nullptr;
  if (stream_getter.load()(nb::device::cuda::value, index, &stream) != 0)
    throw std::runtime_error("[cuda] the framework gave no stream");
  return stream;
}

void follow_streams(nb::handle capsule, int index) {
  const ExchangeApi* api = &ExchangeApi::of(capsule);
  if (api->current_work_stream == nullptr)
    throw std::runtime_error("[cuda] the framework does not offer its streams through DLPack 1");
  void* stream = nullptr;
  if (api->current_work_stream(nb::device::cuda::value, index, &stream) != 0)
    throw nb::python_error();
  stream_getter = api->current_work_stream;
  set_cuda_stream_source(current_stream);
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
  module.def("follow_streams", &follow_streams);
  module.def("synchronize", &synchronize, ReleaseGil());
}

}  // namespace keyrow::bindings
