#include "cpu/plan.h"

#include <algorithm>

#include "base/error.h"

namespace keyrow::cpu {
namespace {

// One over the number of each bag's ids, padding aside.
void fill_mean_scales(const FeaturePlan& feature, IntView keys) {
  const std::optional<Key> padding = feature.store->padding();
  for (std::size_t bag = 0; bag < feature.bags; ++bag) {
    const std::size_t begin = feature.offsets[bag];
    const std::size_t end = feature.offsets[bag + 1];
    std::size_t count = end - begin;
    for (std::size_t i = begin; padding && i < end; ++i) {
      count -= keys[feature.first + i] == *padding ? 1 : 0;
    }
    feature.scales[bag] = 1.0F / static_cast<float>(std::max<std::size_t>(count, 1));
  }
}

}  // namespace

CpuPlan::CpuPlan(const LookupRequest& request) : bags(request.batch) {
  const JaggedBatch& batch = request.batch;
  const auto needs_scales = [&](const FeatureRequest& feature) {
    return request.pooled && feature.pooling == Pooling::kMean &&
           bags[feature.input].offsets != nullptr;
  };
  for (const FeatureRequest& feature : request.features) id_count += bags[feature.input].count;
  ids_ = Buffer<RowId>(id_count + request.features.size() * kLookAhead);
  scales_ = Buffer<float>(std::ranges::count_if(request.features, needs_scales) * batch.samples);
  const bool weighted = request.pooled && batch.weights.has_value();
  if (weighted) {
    weights_ = Buffer<float>(batch.keys.size());
    std::ranges::copy(*batch.weights, weights_.data());
  }
  if (!batch.repeats.empty()) {
    repeats_ = Buffer<std::uint32_t>(batch.repeats.size());
    std::ranges::copy(batch.repeats, repeats_.data());
  }

  RowId* next_ids = ids_.data();
  float* next_scales = scales_.data();
  features.reserve(request.features.size());
  for (const FeatureRequest& wanted : request.features) {
    const InputBags& input = bags[wanted.input];
    if (!request.pooled && request.outputs[wanted.output].rows != input.count) {
      fail("lookup", "output ", wanted.output, " has ", request.outputs[wanted.output].rows,
           " rows, but its feature has ", input.count, " ids");
    }
    auto* store = static_cast<CpuStore*>(wanted.store);
    features.push_back(
        {.store = store,
         .releases = store->rows().releases(),
         .column = wanted.column,
         .first = input.first,
         .count = input.count,
         .ids = next_ids,
         .bags = request.pooled ? batch.samples : input.count,
         .offsets = request.pooled ? input.offsets : nullptr,
         .weights = weighted ? weights_.data() + input.first : nullptr,
         .scales = needs_scales(wanted) ? next_scales : nullptr,
         .counts = wanted.mode == LookupMode::kInsert,
         .repeats = batch.repeats.empty() ? nullptr : repeats_.data() + input.first});
    next_ids = std::fill_n(next_ids + input.count, kLookAhead, kNoRow);
    if (needs_scales(wanted)) {
      fill_mean_scales(features.back(), batch.keys);
      next_scales += batch.samples;
    }
  }
}

bool CpuPlan::is_current() const {
  return std::ranges::all_of(features, [](const FeaturePlan& feature) {
    return feature.counts && feature.waiting_count == 0 &&
           feature.releases == feature.store->rows().releases();
  });
}

void CpuPlan::keep_waiting_keys(FeaturePlan& feature, IntView keys) {
  Key* waiting = waiting_.emplace_back(feature.count).data();
  const std::optional<Key> padding = feature.store->padding();
  std::uint32_t* repeats =
      feature.repeats != nullptr ? waiting_repeats_.emplace_back(feature.count).data() : nullptr;
  std::size_t count = 0;
  for (std::size_t i = 0; i < feature.count; ++i) {
    if (repeats != nullptr) repeats[count] = feature.repeats[i];
    const Key key = waiting[count] = keys[feature.first + i];
    count += (feature.ids[i] == kNoRow ? 1 : 0) & (key != padding ? 1 : 0);
  }
  feature.waiting = waiting;
  feature.waiting_repeats = repeats;
  feature.waiting_count = count;
}

}  // namespace keyrow::cpu
