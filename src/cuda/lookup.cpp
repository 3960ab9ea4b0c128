#include "cuda/lookup.h"

#include <algorithm>

#include "base/parallel.h"
#include "cuda/by_key.h"
#include "cuda/tasks/gradients.h"
#include "cuda/tasks/members.h"
#include "cuda/tasks/pool.h"
#include "cuda/tasks/search.h"
#include "cuda/tasks/transfer.h"

namespace keyrow::gpu {
namespace {

OnMiss on_miss(const FeatureRequest& wanted, const GpuStore& store) {
  if (wanted.mode == LookupMode::kPreview) return OnMiss::kNothing;
  const bool inserts = wanted.mode == LookupMode::kInsert && !store.has_admission();
  return inserts ? OnMiss::kInsert : OnMiss::kCount;
}

// The descriptions of a lookup's work.
struct Work {
  void add(const FeatureRequest& wanted, const FeaturePlan& feature, const GpuPlan& plan, Ints keys,
           const StagedOutput<float>& output) {
    const auto table = static_cast<std::uint32_t>(
        std::ranges::find(inserts, feature.store, &InsertRequest::store) - inserts.begin());
    if (table == inserts.size()) inserts.push_back({feature.store, {}});
    const OnMiss miss = on_miss(wanted, *feature.store);
    searches.push_back({static_cast<std::size_t>(feature.ids - plan.ids()), feature.bags.first,
                        feature.keys, table, miss});
    const std::size_t dim = feature.store->options().dim;
    const int shift = lane_shift(dim);
    if (miss == OnMiss::kInsert && feature.count > 0) {
      const char* first =
          static_cast<const char*>(keys.data) + feature.bags.first * (keys.wide ? 8UL : 4UL);
      inserts[table].runs.push_back({{first, keys.wide}, feature.count});
      inserted += feature.count;
      insert_shift = std::max(insert_shift, shift);
    }

    float* values = feature.bags.count > 0 ? output.slice(0) + feature.column : nullptr;
    const bool may_copy = plan.weights() == nullptr && feature.count == feature.bags.count;
    pools.push_back({.first = pool_threads,
                     .bags = feature.bags,
                     .ids = feature.ids,
                     .scales = feature.scales,
                     .output = values,
                     .stride = output.stride(),
                     .table = table,
                     .shift = static_cast<std::uint8_t>(shift),
                     .may_copy = may_copy,
                     .previews = miss == OnMiss::kNothing && !feature.store->has_admission(),
                     .aligned = allows_quads(values, output.stride(), dim)});
    const bool copies = may_copy && feature.bags.offsets == nullptr;
    pool_threads += divide_up(feature.bags.count, copies ? kGatherRun : 1) << shift;
  }

  std::vector<InsertRequest> inserts;  // One for each table.
  std::vector<Search> searches;
  std::vector<PoolFeature> pools;
  std::size_t inserted = 0;  // At most.
  int insert_shift = 0;
  std::size_t pool_threads = 0;
};

}  // namespace

std::shared_ptr<const GpuPlan> lookup(const Call& call, const LookupRequest& request) {
  call.raise_fault();
  const StagedInts staged(call, request.batch.keys);
  std::vector<StagedOutput<float>> outputs;
  outputs.reserve(request.outputs.size());
  for (const MatrixView<float>& output : request.outputs)
    outputs.emplace_back(call, output, output.rows);
  auto plan = std::make_shared<GpuPlan>(call, request);
  const Ints keys = staged.all();

  Work work;
  for (std::size_t f = 0; f < plan->features.size(); ++f) {
    const FeatureRequest& wanted = request.features[f];
    work.add(wanted, plan->features[f], *plan, keys, outputs[wanted.output]);
  }
  const Buffer<Search> searches = call.upload(work.searches);
  const Buffer<PoolFeature> pools = call.upload(work.pools);
  const Buffer<Miss> miss_items = call.buffer<Miss>(work.inserted);
  const Buffer<TableView> tables = call.buffer<TableView>(work.inserts.size());
  std::vector<TableView> views(work.inserts.size());
  reserve(call, work.inserts);

  // Nothing from here on can fail.
  std::ranges::transform(work.inserts, views.begin(),
                         [](const InsertRequest& d) { return d.store->view(); });
  call.write<TableView>(tables.data(), views);
  const List<Miss> misses = {miss_items.data(), plan->miss_count()};
  const std::size_t count = plan->features.size();
  call.launch(plan->id_count, FindRows{runs_of(searches, count), tables.data(), keys,
                                       plan->refused(), plan->ids(), misses});
  insert_misses(call, tables.data(), misses, work.inserted, work.insert_shift, plan->ids());
  const auto pool = [&]<bool kPreviews>(std::bool_constant<kPreviews>) {
    call.launch(work.pool_threads, PoolRows<kPreviews>{runs_of(pools, count), tables.data(), keys,
                                                       plan->weights(), plan->refused()});
  };
  std::ranges::any_of(work.pools, &PoolFeature::previews) ? pool(std::true_type())
                                                          : pool(std::false_type());
  if (work.inserted > 0) call.launch(views.size(), ReportCounters{tables.data()});
  for (std::size_t o = 0; o < outputs.size(); ++o) outputs[o].deliver(0, request.outputs[o].rows);
  return plan;
}

void weight_gradient(const Call& call, const GpuPlan& plan, MatrixView<const float> gradient,
                     std::span<float> result) {
  if (result.empty()) return;
  const StagedInput<float> input(call, gradient, gradient.rows);
  const StagedOutput<float> output(call, {result.data(), result.size(), 1}, result.size());
  const float* values = input.slice(0, gradient.rows);
  call.clear(output.slice(0), result.size());
  // Features that share an input add to the same weights, so they take turns.
  for (std::size_t f = 0; f < plan.features.size(); ++f) {
    const FeaturePlan& feature = plan.features[f];
    const RowsView rows = feature.store->view().rows;
    const int shift = lane_shift(rows.dim);
    call.launch(feature.count << shift,
                AddWeightGradients{plan.source(f, values + feature.column, gradient.stride), rows,
                                   output.slice(0), shift});
  }
  output.deliver(0, result.size());
}

}  // namespace keyrow::gpu
