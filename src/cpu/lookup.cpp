#include "cpu/lookup.h"

#include <algorithm>
#include <vector>

#include "base/parallel.h"
#include "cpu/insertion.h"
#include "cpu/pooling.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t kIdGrain = 768;
constexpr std::size_t kFindChunk = 4096;
constexpr std::size_t kShortFeature = 1 << 15;

// Returns each feature's number of misses.
std::vector<std::size_t> find_rows(const CpuPlan& plan, IntView keys) {
  struct Chunk {
    std::size_t feature, begin, count, misses;
  };
  ShortList<Chunk> chunks;
  chunks.reserve(plan.features.size() + plan.id_count / kFindChunk);
  for (std::size_t f = 0; f < plan.features.size(); ++f) {
    const std::size_t count = plan.features[f].count;
    for (std::size_t at = 0; at < count; at += kFindChunk) {
      chunks.push_back({f, at, std::min(kFindChunk, count - at), 0});
    }
  }
  const int threads = threads_for(plan.id_count, kIdGrain);
  parallel_for(chunks.size(), threads, Scheduling::kWorkStealing, [&](std::size_t c, int) {
    Chunk& chunk = chunks[c];
    const FeaturePlan& feature = plan.features[chunk.feature];
    chunk.misses = feature.store->find(keys.subview(feature.first + chunk.begin, chunk.count),
                                       feature.ids + chunk.begin);
  });
  std::vector<std::size_t> misses(plan.features.size());
  for (const Chunk& chunk : chunks) misses[chunk.feature] += chunk.misses;
  return misses;
}

PoolTask pool_task(const LookupRequest& request, const CpuPlan& plan, std::size_t f,
                   bool streaming) {
  const FeaturePlan& feature = plan.features[f];
  const MatrixView<float>& output = request.outputs[request.features[f].output];
  return {.rows = feature.store->rows().view(),
          .ids = feature.ids,
          .offsets = feature.offsets,
          .weights = feature.weights,
          .scales = feature.scales,
          .begin = 0,
          .end = feature.bags,
          .output = feature.bags > 0 ? output.data + feature.column : nullptr,
          .stride = output.stride,
          .streaming = streaming};
}

// Whether each feature is so little work that meeting the other threads twice would show.
bool is_short(const CpuPlan& plan) {
  return std::ranges::all_of(plan.features, [](const FeaturePlan& feature) {
    return (feature.count + feature.bags) * (feature.store->dim() + 16) <= kShortFeature;
  });
}

// Like find_rows, but also pools each feature that has no misses.
std::vector<std::size_t> find_and_pool(const LookupRequest& request, const CpuPlan& plan) {
  const std::size_t count = plan.features.size();
  std::vector<std::size_t> misses(count);
  const int threads = threads_for(plan.id_count, kIdGrain);
  const std::size_t runs = std::min(count, 2 * std::size_t{1} * threads);
  parallel_for(runs, threads, Scheduling::kWorkStealing, [&](std::size_t run, int /*worker*/) {
    const std::size_t begin = count * run / runs;
    const std::size_t end = count * (run + 1) / runs;
    for (std::size_t f = begin; f < end; ++f) {
      const FeaturePlan& feature = plan.features[f];
      const IntView keys = request.batch.keys.subview(feature.first, feature.count);
      if (const std::size_t missed = feature.store->find(keys, feature.ids)) misses[f] = missed;
    }
    for (std::size_t f = begin; f < end; ++f) {
      if (misses[f] == 0 && plan.features[f].bags > 0)
        kernels().pool(pool_task(request, plan, f, /*streaming=*/false));
    }
  });
  return misses;
}

// A temporary table for a feature in LookupMode::kPreview: one row per id, of the table's type,
// so that pooling gives the very bits that an inserting lookup would.
class Preview {
 public:
  Preview(const FeaturePlan& feature, IntView keys)
      : values_(feature.count + 1, feature.store->rows().row_bytes()),
        ids_(row_list(feature.count)),
        rows_(feature.store->rows().view()) {
    const CpuStore& store = *feature.store;
    const std::size_t bytes = store.rows().row_bytes();
    rows_.values = values_.data();
    rows_.state_width = 0;
    auto* values = static_cast<std::byte*>(values_.data());
    std::fill_n(values, bytes, std::byte{0});
    parallel_ranges(feature.count, kIdGrain, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) {
        const Key key = keys[feature.first + i];
        ids_[i] = key == store.padding() ? kNoRow : i + 1;
        if (feature.ids[i] != kNoRow) {
          std::copy_n(store.rows().values_of(feature.ids[i]), bytes, values + (i + 1) * bytes);
        } else if (ids_[i] != kNoRow) {
          kernels().initialize(rows_, store.initial(), &key, &ids_[i], 1);
        }
      }
    });
  }

  void replace_source(PoolTask& task) const {
    task.rows = rows_;
    task.ids = ids_.data();
  }

 private:
  Block values_;
  Buffer<RowId> ids_;
  RowsView rows_;
};

void add_insertion(std::vector<Insertion>& insertions, const FeaturePlan& feature, IntView keys,
                   std::size_t misses) {
  auto found = std::ranges::find(insertions, feature.store,
                                 [](const Insertion& insertion) { return &insertion.store(); });
  Insertion& insertion =
      found != insertions.end() ? *found : insertions.emplace_back(*feature.store);
  insertion.add(keys.subview(feature.first, feature.count), feature.ids, misses);
}

}  // namespace

std::shared_ptr<const CpuPlan> lookup(const LookupRequest& request) {
  auto plan = std::make_shared<CpuPlan>(request);
  const IntView keys = request.batch.keys;
  const bool pools_at_once = request.reads && is_short(*plan);
  const std::vector<std::size_t> misses =
      pools_at_once ? find_and_pool(request, *plan) : find_rows(*plan, keys);

  ShortList<PoolTask> tasks;
  tasks.reserve(misses.size());
  std::vector<Insertion> insertions;
  std::vector<std::pair<std::size_t, Preview>> previews;
  for (std::size_t f = 0; f < misses.size(); ++f) {
    FeaturePlan& feature = plan->features[f];
    if (feature.counts) feature.store->keep_growing(feature.count - misses[f]);
    if (misses[f] == 0) continue;
    const LookupMode mode = request.features[f].mode;
    if (mode == LookupMode::kFind || feature.store->has_admission()) {
      if (feature.counts) plan->keep_waiting_keys(feature, keys);
      continue;
    }
    if (mode == LookupMode::kInsert) add_insertion(insertions, feature, keys, misses[f]);
    if (mode == LookupMode::kPreview) previews.emplace_back(f, Preview(feature, keys));
  }
  reserve_missing(insertions);
  insert_reserved(insertions);  // Nothing from here on can fail.
  if (!request.reads) return plan;

  std::size_t output_bytes = 0;
  for (const auto& output : request.outputs) output_bytes += output.rows * output.columns * 4;
  auto preview = previews.begin();
  for (std::size_t f = 0; f < misses.size(); ++f) {
    if (pools_at_once && misses[f] == 0) continue;
    tasks.push_back(pool_task(request, *plan, f, output_bytes >= kStreamingBytes));
    if (preview != previews.end() && preview->first == f)
      (preview++)->second.replace_source(tasks.back());
    const CpuStore& store = *plan->features[f].store;
    const LookupMode mode = request.features[f].mode;
    const bool stay_missing =
        mode == LookupMode::kFind || (mode == LookupMode::kInsert && store.has_admission());
    if (misses[f] > 0 && stay_missing) store.count_misses(misses[f]);
  }
  pool(tasks);
  return plan;
}

void weight_gradient(const CpuPlan& plan, MatrixView<const float> gradient,
                     std::span<float> result) {
  std::ranges::fill(result, 0.0F);
  // Features that share an input add to the same weights, so threads split the samples.
  const std::size_t grain = gradient.rows * kIdGrain / std::max<std::size_t>(plan.id_count, 1);
  parallel_ranges(gradient.rows, grain, [&](std::size_t begin, std::size_t end) {
    const auto dot = kernels().dot;
    for (const FeaturePlan& feature : plan.features) {
      const RowsView rows = feature.store->rows().view();
      for (std::size_t bag = begin; bag < end; ++bag) {
        const float* upstream = gradient.data + bag * gradient.stride + feature.column;
        const float scale = feature.scales != nullptr ? feature.scales[bag] : 1.0F;
        for (std::size_t i = feature.bag_start(bag); i < feature.bag_start(bag + 1); ++i) {
          prefetch_line(feature.store->rows().values_of(feature.ids[i + kNearAhead]));
          const RowId row = feature.live_row(i);
          if (row != kNoRow) result[feature.first + i] += scale * dot(rows, row, upstream);
        }
      }
    }
  });
}

}  // namespace keyrow::cpu
