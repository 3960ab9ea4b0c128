#include "cuda/plan.h"

#include <numeric>

#include "backend/bags.h"
#include "base/buffer.h"
#include "base/error.h"
#include "cuda/tasks/bags.h"
#include "cuda/tasks/gradients.h"

namespace keyrow::gpu {
namespace {

// Where each input's ids start, and then their number.
std::vector<std::uint64_t> input_starts(const Call& call, JaggedBatch batch) {
  std::vector<std::uint64_t> starts(batch.inputs + 1, batch.keys.size());
  const bool on_gpu = batch.format != BagFormat::kUniform && batch.bags.size() > 0 &&
                      call.is_on_gpu(batch.bags.data());
  if (on_gpu && batch.samples > 0 && (batch.inputs == 1 || !batch.ids_per_input.empty())) {
    starts[0] = 0;
    std::inclusive_scan(batch.ids_per_input.begin(), batch.ids_per_input.end(), starts.begin() + 1);
    return starts;
  }
  Block copy;
  if (on_gpu) {
    batch.bags = batch.bags.visit([&]<class Int>(const Int* bags) {
      copy = Block(batch.bags.size(), sizeof(Int));
      call.copy(copy.data(), bags, batch.bags.size() * sizeof(Int));
      return IntView(static_cast<const Int*>(copy.data()), batch.bags.size());
    });
  }
  const HostBags bags(batch);
  for (std::size_t i = 0; i < batch.inputs; ++i) starts[i] = bags[i].first;
  return starts;
}

}  // namespace

GpuPlan::GpuPlan(const Call& call, const LookupRequest& request) {
  const JaggedBatch& batch = request.batch;
  const std::vector<std::uint64_t> starts = input_starts(call, batch);
  const auto count_of = [&](const FeatureRequest& feature) {
    return starts[feature.input + 1] - starts[feature.input];
  };
  const auto needs_scales = [&](const FeatureRequest& feature) {
    return request.pooled && feature.pooling == Pooling::kMean;
  };
  const auto needs_keys = [](const FeatureRequest& feature) {
    return feature.mode == LookupMode::kInsert &&
           static_cast<GpuStore*>(feature.store)->has_admission();
  };
  std::size_t key_count = 0;
  for (const FeatureRequest& feature : request.features) {
    id_count += count_of(feature);
    key_count += needs_keys(feature) ? count_of(feature) : 0;
    if (!request.pooled && request.outputs[feature.output].rows != count_of(feature)) {
      fail("lookup", "output ", feature.output, " has ", request.outputs[feature.output].rows,
           " rows, but its feature has ", count_of(feature), " ids");
    }
  }
  if (id_count >= platform::kSaturated) {
    fail("lookup", "the features read ", id_count, " ids, and on a GPU must read fewer than 2^31");
  }

  flags_ = call.zeros<std::uint64_t>(2 + batch.inputs);
  ids_ = call.buffer<RowId>(id_count);
  keys_ = call.buffer<Key>(key_count);
  scales_ =
      call.buffer<float>(std::ranges::count_if(request.features, needs_scales) * batch.samples);
  if (request.pooled && batch.weights && !batch.weights->empty()) {
    const bool here = call.is_on_gpu(batch.weights->data());
    weights_ = call.buffer<float>(batch.keys.size());
    platform::copy(call.stream(), weights_.data(), batch.weights->data(),
                   batch.weights->size_bytes());
    if (!here) platform::wait(call.stream());
  }
  if (!batch.repeats.empty()) {
    repeats_ = call.buffer<std::uint32_t>(batch.repeats.size());
    call.copy(repeats_.data(), batch.repeats.data(), batch.repeats.size_bytes());
  }
  if (batch.format != BagFormat::kUniform && batch.samples > 0) check_bags(call, batch, starts);

  RowId* next_ids = ids_.data();
  float* next_scales = scales_.data();
  Key* next_keys = keys_.data();
  features.reserve(request.features.size());
  for (const FeatureRequest& wanted : request.features) {
    const auto count = static_cast<std::uint32_t>(count_of(wanted));
    const auto samples = static_cast<std::uint32_t>(batch.samples);
    Bags bags = {nullptr, nullptr, 1, count, static_cast<std::uint32_t>(starts[wanted.input])};
    if (request.pooled) {
      bags.count = samples;
      bags.length = samples > 0 ? count / samples : 0;
      if (offsets_.data() != nullptr) bags.offsets = offsets_.data() + wanted.input * samples;
      bags.ragged = ragged() + wanted.input;
    }
    auto* store = static_cast<GpuStore*>(wanted.store);
    const auto repeats =
        batch.repeats.empty() ? batch.repeats : batch.repeats.subspan(bags.first, count);
    features.push_back(
        {.store = store,
         .epoch = store->keys().epoch,
         .column = wanted.column,
         .count = count,
         .bags = bags,
         .ids = std::exchange(next_ids, next_ids + count),
         .scales =
             needs_scales(wanted) ? std::exchange(next_scales, next_scales + samples) : nullptr,
         .keys = needs_keys(wanted) ? std::exchange(next_keys, next_keys + count) : nullptr,
         .counts = wanted.mode == LookupMode::kInsert,
         .repeats = repeats.empty() ? nullptr : repeats_.data() + bags.first,
         .repeat_count = std::accumulate(repeats.begin(), repeats.end(), std::uint64_t{0})});
  }
}

void GpuPlan::check_bags(const Call& call, const JaggedBatch& batch,
                         const std::vector<std::uint64_t>& starts) {
  const std::size_t count = batch.inputs * batch.samples + 1;
  const auto ids = static_cast<std::int64_t>(batch.keys.size());
  const StagedInts staged(call, batch.bags);
  const Ints given = staged.all();
  const Buffer<std::uint64_t> starts_on_gpu = call.upload(starts);
  offsets_ = call.buffer<std::uint32_t>(count);
  CheckOffsets check = {.given = given,
                        .given_count = batch.bags.size(),
                        .samples = static_cast<std::uint32_t>(batch.samples),
                        .ids = ids,
                        .input_starts = starts_on_gpu.data(),
                        .offsets = offsets_.data(),
                        .refused = refused(),
                        .ragged = ragged()};
  if (batch.format == BagFormat::kLengths) {
    call.launch(count, ReadLengths{given, ids, offsets_.data()});
    std::size_t bytes = 0;
    platform::running_sums(call.stream(), nullptr, bytes, offsets_.data(), count);
    const Buffer<char> scratch = call.buffer<char>(bytes + 1);
    platform::running_sums(call.stream(), scratch.data(), bytes, offsets_.data(), count);
    check.given = {offsets_.data(), /*wide=*/false};  // As an int32, a saturated sum is negative.
    check.given_count = count;
  }
  call.launch(count, check);
  call.launch(1, ReportBadBags{refused(), given, batch.bags.size(), batch.format, ids,
                               call.context().faults});
}

Source GpuPlan::source(std::size_t feature, const float* gradient, std::size_t stride) const {
  const FeaturePlan& plan = features[feature];
  const KeySet& keys = plan.store->keys();
  return {.first = 0,
          .bags = plan.bags,
          .ids = plan.ids,
          .weights = weights(),
          .scales = plan.scales,
          .members = keys.epoch != plan.epoch ? keys.view().members : nullptr,
          .epoch = plan.epoch,
          .gradient = gradient,
          .stride = stride,
          .scale = 1,
          .base = 0};
}

}  // namespace keyrow::gpu
