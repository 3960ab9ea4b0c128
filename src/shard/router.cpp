#include "shard/router.h"

#include <algorithm>

#include "table/device.h"

namespace keyrow::shard {

const Router& router_of(Device device) {
  validate(device);
  return device.type == DeviceType::kCuda ? cuda_router(device.index) : cpu_router();
}

Device device_of(std::span<const Feature> features) {
  const Table& first = features[0].table;
  const Device device = first.device();
  for (const Feature& feature : features) {
    if (feature.table.device() == device) continue;
    fail("lookup", "table '", first.options().name, "' is on ", name_of(device), " and '",
         feature.table.options().name, "' on ", name_of(feature.table.device()),
         "; one lookup takes one device");
  }
  return device;
}

void check_reachable(Device device, std::initializer_list<const void*> arrays) {
  if (device.type == DeviceType::kCpu && std::ranges::any_of(arrays, is_gpu_memory))
    fail("lookup", "the tables are on the CPU, and an array is on a GPU");
}

void check_reachable(Device device, const JaggedBatch& batch) {
  check_reachable(device, {batch.keys.data(), batch.bags.data(),
                           batch.weights ? batch.weights->data() : nullptr});
}

}  // namespace keyrow::shard
