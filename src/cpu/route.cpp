#include "cpu/route.h"

#include <algorithm>
#include <bit>

#include "backend/bags.h"
#include "base/buffer.h"
#include "base/parallel.h"
#include "cpu/kernels.h"
#include "cpu/pooling.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t kRouteGrain = 4096;
constexpr std::size_t kKeysAtOnce = 256;

// Numbers a group's distinct keys from 1, in the order of their first occurrence. Padding is 0.
class DistinctKeys {
 public:
  DistinctKeys() = default;
  DistinctKeys(std::size_t max_keys, std::optional<Key> padding)
      : padding_(padding),
        bits_(std::bit_width(std::clamp<std::size_t>(4 * max_keys, 2, std::size_t{1} << 32) - 1)),
        keys_(max_keys + 2),
        slots_(std::size_t{1} << bits_) {
    std::fill_n(slots_.data(), std::size_t{1} << bits_, 0);
  }

  std::span<const Key> keys() const { return {keys_.data() + 1, end_ - 1}; }
  void release_slots() { slots_ = {}; }

  void add(IntView keys, RowId* numbers) {
    keys.visit([&](const auto* all) {
      for (std::size_t at = 0; at < keys.size(); at += kKeysAtOnce)
        add_block(all + at, std::min(kKeysAtOnce, keys.size() - at), numbers + at);
    });
  }

 private:
  // The hashes come first, in a loop of their own: a search that is mispredicted then has little
  // to do again.
  template <class Int>
  void add_block(const Int* keys, std::size_t count, RowId* numbers) {
    std::uint32_t* const slots = slots_.data();
    Key* const known = keys_.data();
    const auto mask = static_cast<std::uint32_t>((std::size_t{1} << bits_) - 1);
    for (std::size_t i = 0; i < count; ++i) {
      numbers[i] = static_cast<std::uint32_t>(mix64(keys[i])) & mask;
      __builtin_prefetch(slots + numbers[i]);
    }
    const bool pads = padding_.has_value();
    const Key padding = padding_.value_or(0);
    std::uint32_t end = end_;
    for (std::size_t i = 0; i < count; ++i) {
      const Key key = keys[i];
      if (pads && key == padding) {
        numbers[i] = kNoRow;
        continue;
      }
      // An empty slot reads as the key itself, so that no branch depends on whether the key is new.
      known[0] = key;
      std::uint32_t slot = numbers[i];
      while (known[slots[slot]] != key) slot = (slot + 1) & mask;
      const std::uint32_t is_new = slots[slot] == 0 ? 1 : 0;
      known[end] = key;
      numbers[i] = slots[slot] |= end & -is_new;
      end += is_new;
    }
    end_ = end;
  }

  std::optional<Key> padding_;
  int bits_ = 0;
  std::uint32_t end_ = 1;
  Buffer<Key> keys_;
  Buffer<std::uint32_t> slots_;
};

RowsView fetched_rows(const float* values, std::size_t dim) {
  return {const_cast<float*>(values), RowType::kFloat32, dim, nullptr, 0, 0, nullptr};
}

class CpuRoute final : public DeviceRoute {
 public:
  explicit CpuRoute(const RouteRequest& request);

  std::size_t id_count(std::size_t feature) const override { return features_[feature].ids.size(); }
  std::span<const std::uint32_t> key_counts() const override { return key_counts_; }
  void write_keys(std::span<const KeyPlace> places, std::span<Key> words) override;
  const RowId* rows_of(std::size_t feature) const override { return features_[feature].ids.data(); }
  void pool(std::span<const float> rows, std::span<const MatrixView<float>> outputs) override;
  void sum(std::span<const MatrixView<const float>> gradients,
           std::span<float> sums) const override;
  void weight_gradient(std::span<const float> rows, MatrixView<const float> gradient,
                       std::span<float> result) const override;

 private:
  // How one feature reads the fetched rows, taken as a matrix of `dim` columns.
  struct Reading : RoutedFeature {
    std::size_t first;     // The position of its first id in the batch.
    std::span<RowId> ids;  // First the number of each id's key, and after write_keys() its row.
    std::size_t bags;
    const std::uint32_t* offsets;  // These three as in PoolTask.
    const float* weights;
    float* scales;
  };
  struct Distinct {
    DistinctKeys keys;
    Buffer<std::uint32_t> uses;    // These two by the key's number.
    Buffer<std::uint32_t> places;  // First its rank, and then its row.
  };

  void make_distinct(std::size_t group, IntView keys);
  void write_group(std::size_t group, Key* words);
  int threads() const { return threads_for(id_count_, kRouteGrain); }

  std::vector<KeyGroup> groups_;
  HostBags bags_;
  std::vector<Reading> features_;
  std::size_t id_count_ = 0;  // Over all features.
  Buffer<RowId> ids_;
  Buffer<float> scales_;
  Buffer<float> weights_;
  std::vector<Distinct> distinct_;
  std::vector<std::uint32_t> key_counts_;
  std::vector<KeyPlace> places_;
};

CpuRoute::CpuRoute(const RouteRequest& request)
    : groups_(request.groups.begin(), request.groups.end()),
      bags_(request.batch),
      distinct_(groups_.size()),
      key_counts_(groups_[0].placement.ranks * groups_.size()) {
  const JaggedBatch& batch = request.batch;
  const auto needs_scales = [&](const RoutedFeature& feature) {
    return feature.is_mean && bags_[feature.input].offsets != nullptr;
  };
  for (const RoutedFeature& feature : request.features) id_count_ += bags_[feature.input].count;
  check_routed_ids(id_count_);
  ids_ = Buffer<RowId>(id_count_ + request.features.size() * kLookAhead);
  scales_ = Buffer<float>(std::ranges::count_if(request.features, needs_scales) * batch.samples);
  const bool weighted = request.pooled && batch.weights;
  if (weighted) {
    weights_ = Buffer<float>(batch.weights->size());
    std::ranges::copy(*batch.weights, weights_.data());
  }
  RowId* next_ids = ids_.data();
  float* next_scales = scales_.data();
  features_.reserve(request.features.size());
  for (const RoutedFeature& feature : request.features) {
    const InputBags& input = bags_[feature.input];
    features_.push_back({feature,
                         input.first,
                         {next_ids, input.count},
                         request.pooled ? batch.samples : input.count,
                         request.pooled ? input.offsets : nullptr,
                         weighted ? weights_.data() + input.first : nullptr,
                         needs_scales(feature) ? next_scales : nullptr});
    next_ids = std::fill_n(next_ids + input.count, kLookAhead, kNoRow);
    next_scales += needs_scales(feature) ? batch.samples : 0;
  }
  parallel_for(groups_.size(), threads(),
               [&](std::size_t g, int /*worker*/) { make_distinct(g, batch.keys); });
}

void CpuRoute::make_distinct(std::size_t g, IntView keys) {
  const KeyGroup& group = groups_[g];
  Distinct& distinct = distinct_[g];
  std::size_t count = 0;
  for (const std::size_t f : group.features) count += features_[f].ids.size();
  distinct.keys = DistinctKeys(count, group.padding);
  for (const std::size_t f : group.features) {
    const Reading& view = features_[f];
    distinct.keys.add(keys.subview(view.first, view.ids.size()), view.ids.data());
    for (std::size_t bag = 0; view.scales != nullptr && bag < view.bags; ++bag) {
      const auto ids =
          view.ids.subspan(view.offsets[bag], view.offsets[bag + 1] - view.offsets[bag]);
      const std::size_t size = ids.size() - std::ranges::count(ids, kNoRow);
      view.scales[bag] = 1.0F / static_cast<float>(std::max<std::size_t>(size, 1));
    }
  }
  distinct.keys.release_slots();  // The next group finds them in the cache.

  const std::span<const Key> known = distinct.keys.keys();
  if (group.counts) {
    distinct.uses = Buffer<std::uint32_t>(known.size() + 1);
    std::fill_n(distinct.uses.data(), known.size() + 1, 0);
    for (const std::size_t f : group.features) {
      for (const RowId number : features_[f].ids) ++distinct.uses[number];
    }
  }
  distinct.places = Buffer<std::uint32_t>(known.size() + 1);
  const Placement placement = group.placement;
  std::vector<std::uint32_t> counts(placement.ranks);
  for (std::size_t d = 0; d < known.size(); ++d)
    ++counts[distinct.places[d + 1] = placement.owner_of(known[d])];
  for (std::size_t r = 0; r < counts.size(); ++r) key_counts_[r * groups_.size() + g] = counts[r];
}

void CpuRoute::write_keys(std::span<const KeyPlace> places, std::span<Key> words) {
  places_.assign(places.begin(), places.end());
  parallel_for(groups_.size(), threads(),
               [&](std::size_t g, int /*worker*/) { write_group(g, words.data()); });
  distinct_.clear();
}

void CpuRoute::write_group(std::size_t g, Key* words) {
  struct Cursor {
    Key* keys;
    Key* repeats;
    RowId row;
  };
  const KeyGroup& group = groups_[g];
  const Distinct& distinct = distinct_[g];
  std::vector<Cursor> cursors;
  cursors.reserve(group.placement.ranks);
  for (std::size_t at = g; at < places_.size(); at += groups_.size()) {
    const KeyPlace& place = places_[at];
    cursors.push_back(
        {words + place.keys, words + place.repeats, static_cast<RowId>(place.rows / group.dim)});
  }
  const std::span<const Key> known = distinct.keys.keys();
  distinct.places[0] = kNoRow;
  for (std::size_t d = 1; d <= known.size(); ++d) {
    Cursor& cursor = cursors[distinct.places[d]];
    *cursor.keys++ = known[d - 1];
    if (group.counts) *cursor.repeats++ = distinct.uses[d] - 1;
    distinct.places[d] = cursor.row++;
  }
  for (const std::size_t f : group.features) {
    for (RowId& id : features_[f].ids) id = distinct.places[id];
  }
}

void CpuRoute::pool(std::span<const float> rows, std::span<const MatrixView<float>> outputs) {
  std::vector<PoolTask> tasks;
  tasks.reserve(features_.size());
  for (const Reading& view : features_) {
    const MatrixView<float>& output = outputs[view.output];
    tasks.push_back({.rows = fetched_rows(rows.data(), view.dim),
                     .ids = view.ids.data(),
                     .offsets = view.offsets,
                     .weights = view.weights,
                     .scales = view.scales,
                     .begin = 0,
                     .end = view.bags,
                     .output = view.bags > 0 ? output.data + view.column : nullptr,
                     .stride = output.stride,
                     .streaming = output.rows * output.columns * 4 >= kStreamingBytes});
  }
  cpu::pool(tasks);
}

void CpuRoute::sum(std::span<const MatrixView<const float>> gradients,
                   std::span<float> sums) const {
  parallel_for(groups_.size(), threads(), [&](std::size_t g, int /*worker*/) {
    for (std::size_t at = g; at < places_.size(); at += groups_.size())
      std::fill(sums.data() + places_[at].rows, sums.data() + places_[at].rows_end, 0.0F);
    for (const std::size_t f : groups_[g].features) {
      const Reading& view = features_[f];
      const MatrixView<const float>& gradient = gradients[view.output];
      if (gradient.data == nullptr || view.bags == 0) continue;
      kernels().scatter({.sums = sums.data(),
                         .dim = view.dim,
                         .ids = view.ids.data(),
                         .offsets = view.offsets,
                         .weights = view.weights,
                         .scales = view.scales,
                         .bags = view.bags,
                         .gradient = gradient.data + view.column,
                         .stride = gradient.stride});
    }
  });
}

void CpuRoute::weight_gradient(std::span<const float> rows, MatrixView<const float> gradient,
                               std::span<float> result) const {
  std::ranges::fill(result, 0.0F);
  // Features that share an input add to the same weights, so threads split the samples.
  const auto add_samples = [&](std::size_t begin, std::size_t end) {
    for (const Reading& view : features_) {
      const RowsView matrix = fetched_rows(rows.data(), view.dim);
      const auto start_of = [&](std::size_t bag) {
        return view.offsets != nullptr ? view.offsets[bag] : bag;
      };
      for (std::size_t bag = begin; bag < end; ++bag) {
        const float* upstream = gradient.data + bag * gradient.stride + view.column;
        const float scale = view.scales != nullptr ? view.scales[bag] : 1.0F;
        for (std::size_t i = start_of(bag); i < start_of(bag + 1); ++i) {
          if (view.ids[i] == kNoRow) continue;
          result[view.first + i] += scale * kernels().dot(matrix, view.ids[i], upstream);
        }
      }
    }
  };
  parallel_ranges(gradient.rows, gradient.rows * kRouteGrain / (id_count_ + 1), add_samples);
}

// It stops soon after the limit, so a large table costs about as many ids as that.
bool stays_within(const RouteRequest& request, const HostBags& bags, const KeyGroup& group,
                  std::size_t limit) {
  std::size_t ids = 0;
  for (const std::size_t f : group.features) ids += bags[request.features[f].input].count;
  check_routed_ids(ids);
  if (ids <= limit) return true;
  DistinctKeys distinct(limit + kKeysAtOnce, group.padding);
  RowId numbers[kKeysAtOnce];  // NOLINT(*-avoid-c-arrays)
  for (const std::size_t f : group.features) {
    const InputBags& input = bags[request.features[f].input];
    for (std::size_t at = 0; at < input.count; at += kKeysAtOnce) {
      const std::size_t count = std::min(kKeysAtOnce, input.count - at);
      distinct.add(request.batch.keys.subview(input.first + at, count), numbers);
      if (distinct.keys().size() > limit) return false;
    }
  }
  return true;
}

}  // namespace

std::unique_ptr<DeviceRoute> route(const RouteRequest& request) {
  return std::make_unique<CpuRoute>(request);
}

std::vector<bool> has_few_keys(const RouteRequest& request, std::span<const std::size_t> limits) {
  const HostBags bags(request.batch);
  std::vector<char> few(limits.size());
  parallel_for(few.size(), threads_for(request.batch.keys.size(), 4 * kRouteGrain),
               [&](std::size_t g, int /*worker*/) {
                 few[g] = stays_within(request, bags, request.groups[g], limits[g]) ? 1 : 0;
               });
  return {few.begin(), few.end()};
}

}  // namespace keyrow::cpu
