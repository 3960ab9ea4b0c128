// Sorts and scans, from CUB.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "cuda/native/check.h"

namespace keyrow::gpu::platform {
namespace {

struct SaturatingSum {
  __host__ __device__ std::uint32_t operator()(std::uint32_t a, std::uint32_t b) const {
    const std::uint64_t sum = std::uint64_t{a} + b;
    return sum < kSaturated ? static_cast<std::uint32_t>(sum) : kSaturated;
  }
};

}  // namespace

std::size_t sort_pairs(Stream stream, void* scratch, std::size_t& scratch_bytes,
                       std::uint32_t* keys, std::uint32_t* values, std::uint32_t count, int bits) {
  cub::DoubleBuffer<std::uint32_t> key_halves(keys, keys + count);
  cub::DoubleBuffer<std::uint32_t> value_halves(values, values + count);
  check(cub::DeviceRadixSort::SortPairs(scratch, scratch_bytes, key_halves, value_halves, count, 0,
                                        bits, native(stream)),
        "sorting");
  return key_halves.Current() - keys;
}

std::size_t sort_keys(Stream stream, void* scratch, std::size_t& scratch_bytes, std::int64_t* keys,
                      std::uint32_t count) {
  cub::DoubleBuffer<std::int64_t> halves(keys, keys + count);
  check(
      cub::DeviceRadixSort::SortKeys(scratch, scratch_bytes, halves, count, 0, 64, native(stream)),
      "sorting");
  return halves.Current() - keys;
}

void running_sums(Stream stream, void* scratch, std::size_t& scratch_bytes, std::uint32_t* values,
                  std::size_t count) {
  check(cub::DeviceScan::InclusiveScan(scratch, scratch_bytes, values, values, SaturatingSum(),
                                       count, native(stream)),
        "scanning");
}

}  // namespace keyrow::gpu::platform
