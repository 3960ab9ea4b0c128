#include "cuda/plan.h"

#include <numeric>

#include "base/error.h"
#include "cuda/tasks/gradients.h"

namespace keyrow::gpu {

GpuPlan::GpuPlan(const Call& call, const LookupRequest& request) : bags_(call, request.batch) {
  const JaggedBatch& batch = request.batch;
  const auto count_of = [&](const FeatureRequest& feature) {
    return bags_.id_count(feature.input);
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

  ids_ = call.buffer<RowId>(id_count);
  keys_ = call.buffer<Key>(key_count);
  scales_ =
      call.buffer<float>(std::ranges::count_if(request.features, needs_scales) * batch.samples);
  if (request.pooled && batch.weights) weights_ = copy_to_gpu(call, *batch.weights);
  repeats_ = copy_to_gpu(call, batch.repeats);
  const bool repeats_on_gpu = !batch.repeats.empty() && call.is_on_gpu(batch.repeats.data());
  bags_.check(call, batch, request.pooled);

  RowId* next_ids = ids_.data();
  float* next_scales = scales_.data();
  Key* next_keys = keys_.data();
  features.reserve(request.features.size());
  for (const FeatureRequest& wanted : request.features) {
    const auto count = static_cast<std::uint32_t>(count_of(wanted));
    const auto samples = static_cast<std::uint32_t>(batch.samples);
    const Bags bags = bags_.of(wanted.input, request.pooled);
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
         .repeat_count = repeats_on_gpu
                             ? batch.max_repeats
                             : std::accumulate(repeats.begin(), repeats.end(), std::uint64_t{0})});
  }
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
