#include "table/device.h"

#include "base/error.h"

namespace keyrow {

const Backend& backend_of(Device device) {
  if (device.type == DeviceType::kCuda) return cuda_backend(device.index);
  if (device != Device{}) fail("device", "the CPU has no index ", device.index);
  return cpu_backend();
}

std::string name_of(Device device) {
  return device.type == DeviceType::kCpu ? "cpu" : "cuda:" + std::to_string(device.index);
}

void validate(Device device) { backend_of(device); }

}  // namespace keyrow
