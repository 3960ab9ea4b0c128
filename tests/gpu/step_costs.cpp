// Prints, as JSON Lines, what a steady training step asks of a GPU. It fails if a step waits or
// copies to the host, or if the bytes of one that evicts grow as the table does.
//
// Its kernels are compiled to call the functions below for each access to memory.
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "../harness/harness.h"
#include "cuda/call.h"
#include "keyrow/lookup.h"
#include "keyrow/optimizer.h"
#include "keyrow/runtime.h"

namespace {

// There is one thread.
bool counts_accesses = false;
std::uint64_t kernel_bytes = 0;

void count_access(const void* address, std::size_t bytes) {
  // Not those of this call: the linker may have taken the kernels' copy of a template.
  if (!std::exchange(counts_accesses, false)) return;
  if (keyrow::gpu::platform::device_of(address) != keyrow::gpu::platform::kHost)
    kernel_bytes += bytes;
  counts_accesses = true;
}

}  // namespace

// NOLINTBEGIN(*-reserved-identifier,*-identifier-naming,cert-dcl*)
#define KEYROW_COUNT(BYTES)                                                             \
  extern "C" void __asan_load##BYTES##_noabort(void* at) { count_access(at, (BYTES)); } \
  extern "C" void __asan_store##BYTES##_noabort(void* at) { count_access(at, (BYTES)); }
KEYROW_COUNT(1)
KEYROW_COUNT(2)
KEYROW_COUNT(4)
KEYROW_COUNT(8)
KEYROW_COUNT(16)
extern "C" void __asan_loadN_noabort(void* at, std::size_t bytes) { count_access(at, bytes); }
extern "C" void __asan_storeN_noabort(void* at, std::size_t bytes) { count_access(at, bytes); }
extern "C" void __asan_handle_no_return() {}
// NOLINTEND(*-reserved-identifier,*-identifier-naming,cert-dcl*)

namespace keyrow {
namespace {

constexpr std::size_t kIds = 64;
constexpr std::size_t kDim = 16;

struct Costs {
  double launches;
  double copies;
  double waits;
  double bytes_to_host;
  double bytes;
};

template <class T>
T* on_gpu(const std::vector<T>& values) {
  const gpu::DeviceScope scope(0);
  void* memory = gpu::platform::allocate(values.size() * sizeof(T));
  gpu::platform::copy(nullptr, memory, values.data(), values.size() * sizeof(T));
  gpu::platform::wait(nullptr);
  return static_cast<T*>(memory);
}

// The means over steps that replace an eighth of the table's rows. Half of a batch's ids are new.
Costs measure(const TableOptions& options, std::size_t rows) {
  const std::size_t steps = rows / kIds / 4;
  const std::size_t warm_up = 8 * steps + 20;
  std::mt19937_64 random(0);
  std::vector<Key> keys((warm_up + steps) * kIds);
  for (std::size_t i = 0; i < keys.size(); ++i)
    keys[i] = i % 2 == 0 ? static_cast<Key>(random()) : static_cast<Key>(random() % 200);
  const Key* ids = on_gpu(keys);
  float* output = on_gpu(std::vector<float>(kIds * kDim));
  const std::shared_ptr<const float> gradient(on_gpu(std::vector<float>(kIds * kDim, 1)),
                                              [](auto) {});

  const Feature feature = {Table(options, {DeviceType::kCuda, 0})};
  Optimizer optimizer({&feature.table, 1}, AdamW{});
  const auto train = [&](std::size_t count) {
    for (; count > 0; --count, ids += kIds) {
      const JaggedBatch batch = {{ids, kIds}, {}, BagFormat::kUniform, 1, kIds};
      backward(lookup({&feature, 1}, batch, {output, kIds, kDim}),
               {{gradient.get(), kIds, kDim}, gradient});
      optimizer.step();
    }
  };
  train(warm_up);
  synchronize();
  const harness::Counts before = harness::counts();
  kernel_bytes = 0;
  counts_accesses = true;
  train(steps);
  const harness::Counts after = harness::counts();
  synchronize();
  counts_accesses = false;
  const auto mean = [&](std::uint64_t total) {
    return static_cast<double>(total) / static_cast<double>(steps);
  };
  return {mean(after.launches - before.launches), mean(after.copies - before.copies),
          mean(after.waits - before.waits), mean(after.bytes_to_host - before.bytes_to_host),
          mean(after.bulk_bytes - before.bulk_bytes + kernel_bytes)};
}

bool print_costs(const char* name, TableOptions (*options_for)(std::int64_t rows)) {
  const Costs small = measure(options_for(1 << 12), 1 << 12);
  const Costs large = measure(options_for(1 << 16), 1 << 16);
  std::printf(R"({"name": "%s", "launches": %.1f, "copies": %g, "waits": %g, "bytes_to_host": %g, )"
              R"("bytes_per_id": %.0f, "growth": %.2f})"
              "\n",
              name, large.launches, large.copies, large.waits, large.bytes_to_host,
              large.bytes / kIds, large.bytes / small.bytes);
  // Reading all rows would take 16 times the bytes. A larger table has more shortlists.
  return large.bytes < 3 * small.bytes && large.bytes_to_host == 0 && large.waits == 0;
}

}  // namespace
}  // namespace keyrow

int main() {
  using keyrow::kDim;
  using keyrow::TableOptions;
  keyrow::set_num_threads(1);
  const bool passed[] = {
      // NOLINT(*-avoid-c-arrays)
      keyrow::print_costs("growing", [](std::int64_t) { return TableOptions{.dim = kDim}; }),
      keyrow::print_costs(
          "lru", [](std::int64_t rows) { return TableOptions{.dim = kDim, .max_rows = rows}; }),
      keyrow::print_costs("lfu",
                          [](std::int64_t rows) {
                            return TableOptions{
                                .dim = kDim, .max_rows = rows, .eviction = keyrow::Eviction::kLfu};
                          }),
      keyrow::print_costs("ttl", [](std::int64_t rows) {
        return TableOptions{.dim = kDim, .ttl_steps = rows / 32};
      })};
  return std::ranges::count(passed, false) == 0 ? 0 : 1;
}
