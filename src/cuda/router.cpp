#include "cuda/router.h"

#include <algorithm>

#include "cuda/bags.h"
#include "cuda/gather.h"
#include "cuda/plan.h"
#include "cuda/route.h"
#include "cuda/staging.h"
#include "cuda/tasks/packing.h"
#include "cuda/tasks/routing.h"

namespace keyrow::gpu {
namespace {

struct PackedRuns {
  void add(const BagRun& run, std::size_t first_id, std::size_t first_bag) {
    items.push_back(
        {threads, run.keys, run.lengths, run.weights, first_id, first_bag, run.ids, run.samples});
    threads += std::max(run.ids, run.samples);
  }

  std::vector<PackedRun> items;
  std::size_t threads = 0;
};

class GpuBags final : public DeviceBags {
 public:
  GpuBags(const Call& call, const JaggedBatch& batch)
      : context_(call.context()), batch_(batch), bags_(call, batch) {
    bags_.check(call, batch, /*pooled=*/true);
  }

  void find_ids(std::span<BagRun> runs) const override {
    std::vector<std::int64_t> bounds;  // Each run's first bag, and the one after its last.
    for (const BagRun& run : runs) {
      const auto first = static_cast<std::int64_t>(first_bag(run));
      bounds.insert(bounds.end(), {first, first + static_cast<std::int64_t>(run.samples)});
    }
    const std::vector<std::uint32_t> starts = starts_of(bounds);
    for (std::size_t r = 0; r < runs.size(); ++r) {
      runs[r].first_id = starts[2 * r];
      runs[r].ids = starts[2 * r + 1] - starts[2 * r];
    }
  }

  void pack(std::span<const BagRun> runs, std::span<const std::size_t> gaps,
            std::span<std::int64_t> words) const override {
    const Call call(context_, "lookup");
    const std::span<const float> given = batch_.weights.value_or(std::span<const float>());
    const StagedInts keys(call, batch_.keys);
    const StagedInput<float> weights(call, {given.data(), 1, given.size()}, 1);
    const StagedOutput<std::int64_t> output(call, {words.data(), 1, words.size()}, 1);
    PackedRuns packed;
    for (const BagRun& run : runs) packed.add(run, run.first_id, first_bag(run));
    const Buffer<PackedRun> on_gpu = call.upload(packed.items);
    const Buffer<std::size_t> halves = call.upload<std::size_t>({gaps.begin(), gaps.end()});
    call.launch(packed.threads, PackBags{runs_of(on_gpu, runs.size()), keys.all(), bags_.offsets(),
                                         static_cast<std::int32_t>(uniform_length()),
                                         weights.slice(0, 1), output.slice(0)});
    call.launch(gaps.size(), ClearHalves{halves.data(), output.slice(0)});
    output.deliver(0, 1);
  }

 private:
  std::size_t first_bag(const BagRun& run) const {
    return run.input * batch_.samples + run.first_sample;
  }
  std::size_t uniform_length() const {
    return batch_.keys.size() / std::max<std::size_t>(batch_.inputs * batch_.samples, 1);
  }

  // Also throws if the bags are bad.
  std::vector<std::uint32_t> starts_of(const std::vector<std::int64_t>& bags) const {
    std::vector<std::uint32_t> starts(bags.size());
    if (bags_.offsets() == nullptr) {
      for (std::size_t b = 0; b < bags.size(); ++b)
        starts[b] = static_cast<std::uint32_t>(bags[b] * uniform_length());
      return starts;
    }
    const Call call(context_, "lookup");
    const Buffer<std::int64_t> index = call.upload(bags);
    const Buffer<std::uint32_t> found = call.buffer<std::uint32_t>(bags.size());
    const MatrixView<const char> offsets = {reinterpret_cast<const char*>(bags_.offsets()),
                                            batch_.inputs * batch_.samples + 1,
                                            sizeof(std::uint32_t)};
    copy_rows(call, offsets, {index.data(), /*wide=*/true}, bags.size(),
              reinterpret_cast<char*>(found.data()));
    call.copy(starts.data(), found.data(), starts.size() * sizeof(std::uint32_t));
    if (starts.empty()) platform::wait(call.stream());
    call.raise_fault(/*may_be_own=*/true);
    return starts;
  }

  Context& context_;
  JaggedBatch batch_;
  CheckedBags bags_;
};

}  // namespace

std::unique_ptr<DeviceRoute> GpuRouter::route(const RouteRequest& request) const {
  return gpu::route(Call(context_, "lookup"), request);
}

std::vector<bool> GpuRouter::has_few_keys(const RouteRequest& request,
                                          std::span<const std::size_t> limits) const {
  // As if there were one rank, so that one number comes back for each group.
  std::vector<KeyGroup> groups(request.groups.begin(), request.groups.end());
  for (KeyGroup& group : groups) group.placement = {};
  const auto counted = route({groups, request.features, request.batch, /*pooled=*/false});
  std::vector<bool> few(groups.size());
  for (std::size_t g = 0; g < few.size(); ++g) few[g] = counted->key_counts()[g] <= limits[g];
  return few;
}

std::shared_ptr<const std::uint32_t> GpuRouter::read_repeats(
    std::span<const Key> words, std::span<const RepeatRun> runs) const {
  const Call call(context_, "lookup");
  const StagedInput<Key> input(call, {words.data(), 1, words.size()}, 1);
  const auto repeats =
      std::make_shared<Buffer<std::uint32_t>>(call.zeros<std::uint32_t>(words.size()));
  const Key* given = input.slice(0, 1);
  std::vector<RepeatedKeys> items;
  items.reserve(runs.size());
  std::size_t threads = 0;
  for (const RepeatRun& run : runs) {
    items.push_back({threads, given + run.repeats, repeats->data() + run.keys});
    threads += run.count;
  }
  const Buffer<RepeatedKeys> on_gpu = call.upload(items);
  call.launch(threads, ReadRepeats{runs_of(on_gpu, items.size())});
  return {repeats, repeats->data()};
}

std::unique_ptr<DeviceBags> GpuRouter::check_bags(const JaggedBatch& batch) const {
  const Call call(context_, "lookup");
  call.raise_fault();
  return std::make_unique<GpuBags>(call, batch);
}

void GpuRouter::unpack(std::span<const std::int64_t> words, std::span<const BagRun> runs,
                       std::span<Key> keys, std::span<std::int32_t> lengths,
                       std::span<float> weights) const {
  const Call call(context_, "lookup");
  const StagedInput<std::int64_t> input(call, {words.data(), 1, words.size()}, 1);
  const StagedOutput<Key> to_keys(call, {keys.data(), 1, keys.size()}, 1);
  const StagedOutput<std::int32_t> to_lengths(call, {lengths.data(), 1, lengths.size()}, 1);
  const StagedOutput<float> to_weights(call, {weights.data(), 1, weights.size()}, 1);
  PackedRuns packed;
  std::size_t id = 0;
  std::size_t bag = 0;
  for (const BagRun& run : runs)
    packed.add(run, std::exchange(id, id + run.ids), std::exchange(bag, bag + run.samples));
  const Buffer<PackedRun> on_gpu = call.upload(packed.items);
  call.launch(packed.threads,
              UnpackBags{runs_of(on_gpu, runs.size()), input.slice(0, 1), to_keys.slice(0),
                         to_lengths.slice(0), weights.empty() ? nullptr : to_weights.slice(0)});
  to_keys.deliver(0, 1);
  to_lengths.deliver(0, 1);
  to_weights.deliver(0, 1);
}

}  // namespace keyrow::gpu
