#include "cpu/scattered_sums.h"

#include <algorithm>

#include "cpu/plan.h"

namespace keyrow::cpu {
namespace {

// For wider rows the sort is a small part of the work, so SortedSums takes them.
constexpr std::size_t kWidestScattered = 96;
constexpr std::size_t kMaxScatteredFloats = std::size_t{1} << 21;
// More ids than this seldom have few enough distinct rows.
constexpr std::size_t kMaxScatteredIds = std::size_t{1} << 18;

std::size_t max_scattered_rows(std::size_t dim) {
  return std::min(kMaxScatteredFloats / dim, Numberer::kMaxDistinct);
}

// A narrow table's columns of the gradient fit the second-level cache, so they are prefetched.
PrefetchHint prefetch_hint_for(const PendingGradient& gradient, std::size_t dim) {
  constexpr std::size_t kMaxLines = 8192;
  const std::size_t bags = feature_of(gradient).bags;
  if (dim * sizeof(float) > kCacheLine || bags > kMaxLines) return {};
  return {reinterpret_cast<const char*>(gradient.values), gradient.stride * sizeof(float), bags};
}

}  // namespace

bool ScatteredSums::Capacity::add(const StepJob& job, std::size_t job_ids) {
  const CpuStore& store = store_of(job);
  if (job_ids > kMaxScatteredIds || store.dim() > kWidestScattered) return false;
  const std::size_t rows = std::min({job_ids, store.rows().end(), max_scattered_rows(store.dim())});
  ids = std::max(ids, job_ids);
  floats = std::max(floats, (rows + 1) * store.dim());
  return true;
}

ScatteredSums::ScatteredSums(const Capacity& capacity)
    : numberer_(capacity.ids), numbers_(capacity.ids + kLookAhead), sums_(capacity.floats) {}

bool ScatteredSums::number_rows(const StepJob& job, std::size_t ids) {
  const CpuStore& store = store_of(job);
  numberer_.start(ids, store.rows().end(), max_scattered_rows(store.dim()));
  RowId* numbers = numbers_.data();
  for (const PendingGradient& gradient : job.gradients) {
    const FeaturePlan& feature = feature_of(gradient);
    const RowId* rows = feature.ids;
    if (feature.releases != store.rows().releases()) {
      for (std::size_t i = 0; i < feature.count; ++i) numbers[i] = feature.live_row(i);
      std::fill_n(numbers + feature.count, kLookAhead, kNoRow);
      rows = numbers;
    }
    if (!numberer_.add({rows, feature.count}, numbers, prefetch_hint_for(gradient, store.dim())))
      return false;
    numbers += feature.count;
  }
  std::fill_n(numbers, kLookAhead, kNoRow);
  return true;
}

bool ScatteredSums::run(const StepJob& job, std::size_t ids, SumBlock block,
                        const SumConsumer& consume) {
  const std::size_t dim = store_of(job).dim();
  if (!number_rows(job, ids)) return false;
  const std::span<const RowId> rows = numberer_.distinct();
  block.ids = rows.data();
  block.count = rows.size();
  block.sums = sums_.data() + dim;  // Numbers start at 1.
  block.is_first = true;
  RowId started = kNoRow;
  const RowId* numbers = numbers_.data();
  for (const PendingGradient& gradient : job.gradients) {
    const FeaturePlan& feature = feature_of(gradient);
    if (feature.count == 0) continue;
    started = kernels().scatter({.sums = sums_.data(),
                                 .dim = dim,
                                 .ids = numbers,
                                 .offsets = feature.offsets,
                                 .weights = feature.weights,
                                 .scales = feature.scales,
                                 .bags = feature.bags,
                                 .gradient = gradient.values,
                                 .stride = gradient.stride,
                                 .scale = gradient.scale * job.sign,
                                 .started = started});
    numbers += feature.count;
  }
  consume(block);
  return true;
}

}  // namespace keyrow::cpu
