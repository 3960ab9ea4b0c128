// What CUB does on a GPU.
#include <algorithm>
#include <numeric>

#include "queue.h"

namespace keyrow::gpu::platform {

// One pass for each 4 bits, so that the result lands now in one half and now in the other.
std::size_t sort_pairs(Stream stream, void* scratch, std::size_t& scratch_bytes,
                       std::uint32_t* keys, std::uint32_t* values, std::uint32_t count, int bits) {
  scratch_bytes = 17 * sizeof(std::uint32_t);
  if (scratch != nullptr) harness::count_launch(std::size_t{16} * count * ((bits + 7) / 8));
  std::size_t from = 0;
  for (int bit = 0; scratch != nullptr && bit < bits; bit += 4, from = count - from) {
    harness::enqueue(stream, [=] {
      const auto digit = [=](std::size_t i) {
        return keys[from + i] >> bit & ((1U << std::min(4, bits - bit)) - 1);
      };
      auto* places = static_cast<std::uint32_t*>(scratch);
      std::fill_n(places, 17, 0);
      for (std::size_t i = 0; i < count; ++i) ++places[digit(i) + 1];
      std::partial_sum(places, places + 17, places);
      for (std::size_t i = 0; i < count; ++i) {
        const std::size_t to = count - from + places[digit(i)]++;
        keys[to] = keys[from + i];
        values[to] = values[from + i];
      }
    });
  }
  return from;
}

std::size_t sort_keys(Stream stream, void* scratch, std::size_t& scratch_bytes, std::int64_t* keys,
                      std::uint32_t count) {
  scratch_bytes = 1;
  if (scratch == nullptr) return 0;
  harness::count_launch(std::size_t{16} * count * sizeof(std::int64_t));
  harness::enqueue(stream,
                   [=] { std::sort(keys + count, std::copy_n(keys, count, keys + count)); });
  return count;
}

void running_sums(Stream stream, void* scratch, std::size_t& scratch_bytes, std::uint32_t* values,
                  std::size_t count) {
  scratch_bytes = 1;
  if (scratch == nullptr) return;
  harness::count_launch(8 * count);
  harness::enqueue(stream, [=] {
    std::partial_sum(values, values + count, values, [](std::uint64_t sum, std::uint64_t value) {
      return static_cast<std::uint32_t>(std::min<std::uint64_t>(sum + value, kSaturated));
    });
  });
}

}  // namespace keyrow::gpu::platform
