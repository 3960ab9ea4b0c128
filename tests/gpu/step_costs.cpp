// Prints, as JSON Lines, what a steady training step asks of a GPU. It fails if a step waits or
// copies to the host, or if the bytes of one that evicts grow as the table does. A sharded step may
// read a few counts back, but no more of them for more ids.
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
#include "keyrow/shard/bags.h"
#include "keyrow/shard/placement.h"
#include "keyrow/shard/route.h"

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

// `train` takes a number of steps.
template <class Train>
Costs costs_of(const Train& train, std::size_t warm_up, std::size_t steps) {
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

void print(const char* name, const Costs& costs, std::size_t ids, const char* measure,
           double growth) {
  std::printf(R"({"name": "%s", "launches": %.1f, "copies": %g, "waits": %g, "bytes_to_host": %g, )"
              R"("bytes_per_id": %.0f, "measure": "%s", "growth": %.2f})"
              "\n",
              name, costs.launches, costs.copies, costs.waits, costs.bytes_to_host,
              costs.bytes / static_cast<double>(ids), measure, growth);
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
  return costs_of(train, warm_up, steps);
}

bool print_costs(const char* name, TableOptions (*options_for)(std::int64_t rows)) {
  const Costs small = measure(options_for(1 << 12), 1 << 12);
  const Costs large = measure(options_for(1 << 16), 1 << 16);
  print(name, large, kIds, "bytes at 16 times the rows", large.bytes / small.bytes);
  // Reading all rows would take 16 times the bytes. A larger table has more shortlists.
  return large.bytes < 3 * small.bytes && large.bytes_to_host == 0 && large.waits == 0;
}

enum class Way : std::uint8_t { kRows, kTables, kReplicated };

// One of two ranks, whose peer sends it what it sends the peer. So an exchange moves nothing, and
// all that is counted is Keyrow's own work.
class MirroredRank {
 public:
  MirroredRank(Way way, std::size_t ids) : way_(way), ids_(ids), samples_(ids / 4) {
    for (std::size_t input = 0; input < 2; ++input) {
      const TableOptions options = {.dim = kDim, .min_count = static_cast<std::int64_t>(1 + input)};
      tables_.emplace_back(options, kGpu);
      shard::assign_shard(tables_[input], 0, 2,
                          way == Way::kRows ? std::nullopt : std::optional(0));
      features_.push_back({tables_[input], input});
    }
    optimizer_.add_group(tables_, AdamW{});
    std::mt19937_64 random(0);
    std::vector<Key> keys(ids);
    for (Key& key : keys) key = static_cast<Key>(random() % (way == Way::kReplicated ? 4 : ids));
    batch_ = {.keys = {on_gpu(keys), ids},
              .bags = {on_gpu(std::vector<std::int32_t>(2 * samples_, 2)), 2 * samples_},
              .format = BagFormat::kLengths,
              .inputs = 2,
              .samples = samples_,
              .ids_per_input = counts_};
  }

  void step() {
    const bool fetches = way_ == Way::kRows || shard::has_few_keys(features_, batch_, 4)[0];
    fetches ? fetch_rows() : send_bags();
    optimizer_.step();
  }

 private:
  static constexpr Device kGpu = {DeviceType::kCuda, 0};

  void fetch_rows() {
    shard::Route route(features_, batch_, true);
    shard::Service service(features_, true, route.headers());
    const shard::MessageSizes sizes = route.sizes();
    const std::span keys(words_, sizes.words[0] + sizes.words[1]);
    const std::span rows(floats_, route.zeros() + sizes.floats[0] + sizes.floats[1]);
    const std::span local = rows.subspan(route.zeros(), sizes.floats[0]);
    const std::span remote = rows.last(sizes.floats[1]);
    route.write_keys(keys);
    service.lookup(keys, local, remote, LookupMode::kInsert);
    const MatrixView<float> output = {output_, samples_, 2 * kDim};
    route.pool(rows, {&output, 1});
    const MatrixView<const float> gradient = {gradient_.get(), samples_, 2 * kDim};
    route.sum({&gradient, 1}, rows);
    const std::vector<std::int64_t> given = {1, 1};
    service.backward({{local.data(), 1, local.size()}, gradient_},
                     {{remote.data(), 1, remote.size()}, gradient_}, {given.data(), 2, 1});
  }

  void send_bags() {
    const std::vector<shard::BagSlice> slices = {{{0, 1}, 0, samples_ / 2},
                                                 {{0, 1}, samples_ / 2, samples_}};
    const shard::Packer packer(kGpu, batch_, slices);
    const std::span words(words_, 2 * packer.shapes()[0].words(false));
    packer.write(words);
    const shard::UnpackedBags bags = {{keys_, ids_}, {lengths_, 2 * samples_}, std::nullopt};
    const auto counts = unpack(kGpu, words, packer.shapes(), shard::Join::kSamples, bags);
    const JaggedBatch joined = {.keys = bags.keys,
                                .bags = bags.lengths,
                                .format = BagFormat::kLengths,
                                .inputs = 2,
                                .samples = samples_,
                                .ids_per_input = counts};
    backward(lookup(features_, joined, {output_, samples_, 2 * kDim}),
             {{gradient_.get(), samples_, 2 * kDim}, gradient_});
  }

  Way way_;
  std::size_t ids_;
  std::size_t samples_;
  std::vector<std::size_t> counts_ = {ids_ / 2, ids_ / 2};
  std::vector<Table> tables_;
  std::vector<Feature> features_;
  Optimizer optimizer_;
  JaggedBatch batch_;
  Key* words_ = on_gpu(std::vector<Key>(2 * ids_));
  Key* keys_ = on_gpu(std::vector<Key>(ids_));
  std::int32_t* lengths_ = on_gpu(std::vector<std::int32_t>(ids_));
  float* floats_ = on_gpu(std::vector<float>((ids_ + 1) * kDim));
  float* output_ = on_gpu(std::vector<float>(ids_ * kDim));
  std::shared_ptr<const float> gradient_{on_gpu(std::vector<float>(ids_ * kDim, 1)), [](auto) {}};
};

bool print_sharded_costs(const char* name, Way way) {
  const auto measure_at = [way](std::size_t ids) {
    MirroredRank rank(way, ids);
    const auto train = [&](std::size_t count) {
      for (; count > 0; --count) rank.step();
    };
    return costs_of(train, 8, 4);
  };
  const Costs small = measure_at(kIds);
  const Costs large = measure_at(16 * kIds);
  print(name, large, 16 * kIds, "bytes to the host at 16 times the ids",
        large.bytes_to_host / small.bytes_to_host);
  return large.bytes_to_host == small.bytes_to_host && large.bytes_to_host < kIds &&
         large.waits <= (way == Way::kRows ? 1 : 2);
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
      keyrow::print_costs(
          "ttl",
          [](std::int64_t rows) { return TableOptions{.dim = kDim, .ttl_steps = rows / 32}; }),
      keyrow::print_sharded_costs("sharded/rows", keyrow::Way::kRows),
      keyrow::print_sharded_costs("sharded/tables", keyrow::Way::kTables),
      keyrow::print_sharded_costs("sharded/replicated", keyrow::Way::kReplicated)};
  return std::ranges::count(passed, false) == 0 ? 0 : 1;
}
