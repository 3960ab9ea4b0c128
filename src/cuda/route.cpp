#include "cuda/route.h"

#include <algorithm>
#include <bit>

#include "base/parallel.h"
#include "cuda/bags.h"
#include "cuda/grouping.h"
#include "cuda/plan.h"
#include "cuda/staging.h"
#include "cuda/tasks/routing.h"

namespace keyrow::gpu {
namespace {

// What is needed only until the keys are written.
struct DistinctEntries {
  Buffer<GroupEntries> groups;
  Buffer<Key> keys;
  Buffer<std::uint32_t> slot_of;
  Buffer<std::uint32_t> slots;  // And then the uses.
  Buffer<std::uint32_t> labels;
  Buffer<std::uint32_t> order;
  std::size_t sorted_at = 0;  // In those two.
  EntrySet set = {};
};

class GpuRoute final : public DeviceRoute {
 public:
  GpuRoute(const Call& call, const RouteRequest& request);

  std::size_t id_count(std::size_t feature) const override { return features_[feature].count; }
  std::span<const std::uint32_t> key_counts() const override { return key_counts_; }
  void write_keys(std::span<const KeyPlace> places, std::span<Key> words) override;
  const RowId* rows_of(std::size_t feature) const override { return features_[feature].ids; }
  void pool(std::span<const float> rows, std::span<const MatrixView<float>> outputs) override;
  void sum(std::span<const MatrixView<const float>> gradients,
           std::span<float> sums) const override;
  void weight_gradient(std::span<const float> rows, MatrixView<const float> gradient,
                       std::span<float> result) const override;

 private:
  struct Reading : RoutedFeature {
    std::size_t count = 0;
    Bags bags = {};
    RowId* ids = nullptr;
    float* scales = nullptr;
  };

  void make_distinct(const Call& call, IntView keys);
  void count_keys(const Call& call);
  Source source_of(const Reading& feature, const float* gradient, std::size_t stride) const;
  void sum_dim(const Call& call, std::size_t dim,
               std::span<const MatrixView<const float>> gradients, std::span<float> sums) const;

  Context& context_;
  std::vector<KeyGroup> groups_;
  CheckedBags bags_;
  std::vector<Reading> features_;
  std::size_t id_count_ = 0;  // Over all features.
  Buffer<RowId> ids_;
  Buffer<float> scales_;
  Buffer<float> weights_;
  DistinctEntries distinct_;
  std::vector<std::uint32_t> key_counts_;
};

GpuRoute::GpuRoute(const Call& call, const RouteRequest& request)
    : context_(call.context()),
      groups_(request.groups.begin(), request.groups.end()),
      bags_(call, request.batch),
      key_counts_(groups_[0].placement.ranks * groups_.size()) {
  const JaggedBatch& batch = request.batch;
  for (const RoutedFeature& feature : request.features) {
    features_.push_back({feature, bags_.id_count(feature.input)});
    id_count_ += features_.back().count;
  }
  check_routed_ids(id_count_);
  ids_ = call.buffer<RowId>(id_count_);
  scales_ = call.buffer<float>(std::ranges::count_if(features_, &Reading::is_mean) * batch.samples);
  if (request.pooled && batch.weights) weights_ = copy_to_gpu(call, *batch.weights);
  bags_.check(call, batch, request.pooled);
  RowId* next_ids = ids_.data();
  float* next_scales = scales_.data();
  for (const KeyGroup& group : groups_) {
    for (const std::size_t f : group.features) {
      Reading& feature = features_[f];
      feature.bags = bags_.of(feature.input, request.pooled);
      feature.ids = std::exchange(next_ids, next_ids + feature.count);
      if (feature.is_mean) feature.scales = std::exchange(next_scales, next_scales + batch.samples);
    }
  }
  if (id_count_ > 0) {
    make_distinct(call, batch.keys);
    count_keys(call);
  } else {
    platform::wait(call.stream());
  }
  call.raise_fault(/*may_be_own=*/true);
}

void GpuRoute::make_distinct(const Call& call, IntView keys) {
  std::vector<FeatureEntries> features;
  std::vector<GroupEntries> groups;
  std::size_t end = 0;
  for (const KeyGroup& group : groups_) {
    const std::size_t first = end;
    for (const std::size_t f : group.features)
      features.push_back({std::exchange(end, end + features_[f].count), features_[f].bags.first});
    groups.push_back({.first = first,
                      .padding = group.padding.value_or(0),
                      .count = static_cast<std::uint32_t>(end - first),
                      .placement = group.placement,
                      .has_padding = group.padding.has_value(),
                      .counts = group.counts});
  }
  const bool counts = std::ranges::any_of(groups_, &KeyGroup::counts);
  const StagedInts given(call, keys);
  const Buffer<FeatureEntries> runs = call.upload(features);
  DistinctEntries& distinct = distinct_;
  distinct.groups = call.upload(groups);
  distinct.keys = call.buffer<Key>(id_count_);
  distinct.slot_of = call.buffer<std::uint32_t>(id_count_);
  distinct.slots = call.zeros<std::uint32_t>((counts ? 4 : 2) * id_count_);
  distinct.set = {.groups = runs_of(distinct.groups, groups.size()),
                  .keys = distinct.keys.data(),
                  .slot_of = distinct.slot_of.data(),
                  .slots = distinct.slots.data(),
                  .uses = counts ? distinct.slots.data() + 2 * id_count_ : nullptr};
  call.launch(id_count_,
              ReadKeys{runs_of(runs, features.size()), given.all(), distinct.keys.data()});
  call.launch(id_count_, ClaimKeys{distinct.set});
}

// The sort is stable, so each label's keys stay in the order of their first occurrence.
void GpuRoute::count_keys(const Call& call) {
  DistinctEntries& distinct = distinct_;
  const auto count = static_cast<std::uint32_t>(id_count_);
  const auto label_count = static_cast<std::uint32_t>(key_counts_.size());
  distinct.labels = call.buffer<std::uint32_t>(2 * id_count_);
  distinct.order = call.buffer<std::uint32_t>(2 * id_count_);
  call.launch(count,
              LabelKeys{distinct.set, label_count, distinct.labels.data(), distinct.order.data()});
  std::size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    return platform::sort_pairs(call.stream(), scratch, bytes, distinct.labels.data(),
                                distinct.order.data(), count, std::bit_width(label_count));
  };
  sort(nullptr);
  const Buffer<char> scratch = call.buffer<char>(bytes + 1);
  distinct.sorted_at = sort(scratch.data());
  std::vector<std::uint32_t> starts(label_count + 1);
  const Buffer<std::uint32_t> found = call.buffer<std::uint32_t>(starts.size());
  call.launch(starts.size(),
              FindLabels{distinct.labels.data() + distinct.sorted_at, count, found.data()});
  call.copy(starts.data(), found.data(), starts.size() * sizeof(std::uint32_t));
  std::transform(starts.begin() + 1, starts.end(), starts.begin(), key_counts_.begin(),
                 std::minus());
}

void GpuRoute::write_keys(std::span<const KeyPlace> places, std::span<Key> words) {
  if (id_count_ == 0) return;
  const Call call(context_, "lookup");
  const StagedOutput<Key> output(call, {words.data(), 1, words.size()}, 1);
  std::vector<LabelPlace> labels;
  labels.reserve(places.size());
  std::uint32_t end = 0;
  for (std::size_t label = 0; label < places.size(); ++label) {
    const KeyGroup& group = groups_[label % groups_.size()];
    const KeyPlace& place = places[label];
    labels.push_back({.keys = output.slice(0) + place.keys,
                      .repeats = group.counts ? output.slice(0) + place.repeats : nullptr,
                      .start = std::exchange(end, end + key_counts_[label]),
                      .row = static_cast<RowId>(place.rows / group.dim)});
  }
  const Buffer<LabelPlace> on_gpu = call.upload(labels);
  call.launch(end, WriteKeys{distinct_.set, distinct_.labels.data() + distinct_.sorted_at,
                             distinct_.order.data() + distinct_.sorted_at, on_gpu.data()});
  call.launch(id_count_, NumberIds{distinct_.set, ids_.data()});
  output.deliver(0, 1);
  distinct_ = {};
}

void GpuRoute::pool(std::span<const float> rows, std::span<const MatrixView<float>> outputs) {
  const Call call(context_, "lookup");
  const StagedInput<float> input(call, {rows.data(), 1, rows.size()}, 1);
  std::vector<StagedOutput<float>> staged;
  staged.reserve(outputs.size());
  for (const MatrixView<float>& output : outputs) staged.emplace_back(call, output, output.rows);
  const float* values = input.slice(0, 1);
  std::vector<FetchedFeature> features;
  std::size_t threads = 0;
  for (const Reading& feature : features_) {
    if (feature.bags.count == 0) continue;
    const StagedOutput<float>& output = staged[feature.output];
    float* first = output.slice(0) + feature.column;
    const int shift = lane_shift(feature.dim);
    features.push_back({.first = threads,
                        .bags = feature.bags,
                        .ids = feature.ids,
                        .scales = feature.scales,
                        .output = first,
                        .stride = output.stride(),
                        .dim = static_cast<std::uint32_t>(feature.dim),
                        .shift = static_cast<std::uint8_t>(shift),
                        .aligned = allows_quads(first, output.stride(), feature.dim) &&
                                   allows_quads(values, feature.dim, feature.dim)});
    threads += std::size_t{feature.bags.count} << shift;
  }
  const Buffer<FetchedFeature> on_gpu = call.upload(features);
  call.launch(threads, PoolFetched{runs_of(on_gpu, features.size()), values, weights_.data()});
  for (std::size_t o = 0; o < staged.size(); ++o) staged[o].deliver(0, outputs[o].rows);
}

// Its label for row r is r + 1, which is how WriteSums numbers the rows of its result.
Source GpuRoute::source_of(const Reading& feature, const float* gradient,
                           std::size_t stride) const {
  return {.first = 0,
          .bags = feature.bags,
          .ids = feature.ids,
          .weights = weights_.data(),
          .scales = feature.scales,
          .members = nullptr,
          .epoch = 0,
          .gradient = gradient + feature.column,
          .stride = stride,
          .scale = 1,
          .base = 1};
}

void GpuRoute::sum(std::span<const MatrixView<const float>> gradients,
                   std::span<float> sums) const {
  const Call call(context_, "backward");
  const StagedOutput<float> output(call, {sums.data(), 1, sums.size()}, 1);
  std::vector<StagedInput<float>> staged;
  std::vector<MatrixView<const float>> on_gpu(gradients.begin(), gradients.end());
  staged.reserve(gradients.size());
  for (MatrixView<const float>& gradient : on_gpu) {
    if (gradient.data == nullptr) continue;
    gradient.data = staged.emplace_back(call, gradient, gradient.rows).slice(0, gradient.rows);
  }
  call.clear(output.slice(0), sums.size());
  std::vector<std::size_t> dims;
  for (const KeyGroup& group : groups_) {
    if (std::ranges::count(dims, group.dim) > 0) continue;
    sum_dim(call, dims.emplace_back(group.dim), on_gpu, {output.slice(0), sums.size()});
  }
  output.deliver(0, 1);
}

// The rows of one dim are those of one matrix, so one sort groups the ids of all their tables.
void GpuRoute::sum_dim(const Call& call, std::size_t dim,
                       std::span<const MatrixView<const float>> gradients,
                       std::span<float> sums) const {
  Target target = {};
  target.rows.dim = static_cast<std::uint32_t>(dim);
  target.rows.pitch = static_cast<std::uint32_t>(round_up(dim, 4));
  target.aligned = allows_quads(sums.data(), dim, dim);
  std::vector<Source> sources;
  std::size_t entries = 0;
  for (const Reading& feature : features_) {
    const MatrixView<const float>& gradient = gradients[feature.output];
    if (feature.dim != dim || feature.count == 0 || gradient.data == nullptr) continue;
    Source& source = sources.emplace_back(source_of(feature, gradient.data, gradient.stride));
    source.first = std::exchange(entries, entries + feature.count);
    target.aligned &= allows_quads(source.gradient, source.stride, dim);
  }
  if (entries == 0) return;
  const Buffer<Source> on_gpu = call.upload(sources);
  const Buffer<Target> targets = call.upload<Target>({target});
  const Grouping grouping(call, entries, sums.size() / dim + 1, target.rows.pitch * sizeof(float));
  call.launch(entries, ListGradients{runs_of(on_gpu, sources.size()), grouping.entries()});
  const int shift = lane_shift(dim);
  const Sums task = grouping.group<float>({targets.data(), 1}, shift);
  call.launch(grouping.threads(shift), WriteSums<float>{task, sums.data()});
}

void GpuRoute::weight_gradient(std::span<const float> rows, MatrixView<const float> gradient,
                               std::span<float> result) const {
  const Call call(context_, "backward");
  const StagedInput<float> fetched(call, {rows.data(), 1, rows.size()}, 1);
  const StagedInput<float> input(call, gradient, gradient.rows);
  const StagedOutput<float> output(call, {result.data(), 1, result.size()}, 1);
  RowsView matrix = {};
  matrix.values = const_cast<float*>(fetched.slice(0, 1));
  const float* values = input.slice(0, gradient.rows);
  call.clear(output.slice(0), result.size());
  // Features that share an input add to the same weights, so they take turns.
  for (const Reading& feature : features_) {
    matrix.dim = static_cast<std::uint32_t>(feature.dim);
    const int shift = lane_shift(feature.dim);
    call.launch(feature.count << shift,
                AddFetchedWeightGradients{
                    {source_of(feature, values, gradient.stride), matrix, output.slice(0), shift}});
  }
  output.deliver(0, 1);
}

}  // namespace

std::unique_ptr<DeviceRoute> route(const Call& call, const RouteRequest& request) {
  call.raise_fault();
  return std::make_unique<GpuRoute>(call, request);
}

}  // namespace keyrow::gpu
