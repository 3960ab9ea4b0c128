#include "keyrow/shard/route.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/buffer.h"
#include "base/parallel.h"
#include "base/shapes.h"
#include "cpu/kernels.h"
#include "cpu/pooling.h"
#include "shard/message.h"
#include "table/batch.h"

namespace keyrow::shard {
namespace {

constexpr std::size_t kRouteGrain = 4096;

cpu::RowsView as_rows(const float* values, std::size_t dim) {
  return {const_cast<float*>(values), RowType::kFloat32, dim, nullptr, 0, 0, nullptr};
}

void fill_scales(const Route::FeatureRows& view) {
  for (std::size_t bag = 0; bag < view.bags; ++bag) {
    const auto ids = view.ids.subspan(view.offsets[bag], view.offsets[bag + 1] - view.offsets[bag]);
    const std::size_t count = ids.size() - std::ranges::count(ids, cpu::kNoRow);
    view.scales[bag] = 1.0F / static_cast<float>(std::max<std::size_t>(count, 1));
  }
}

// A group's keys in the order of their first occurrence, numbered from 1.
struct Distinct {
  std::size_t end = 1;
  Buffer<Key> keys;
  Buffer<std::uint32_t> counts;
  Buffer<std::uint32_t> places;  // First each key's rank, and then its row.
};

}  // namespace

struct Route::State {
  State(std::span<const Feature> features, const JaggedBatch& batch, bool pooled);

  void pool(std::span<const float> rows, std::span<const MatrixView<float>> outputs) const;
  void sum(std::span<const MatrixView<const float>> gradients, std::span<float> sums) const;
  void weight_gradient(std::span<const float> rows, MatrixView<const float> gradient,
                       std::span<float> result) const;

 private:
  friend class Route;

  void make_distinct(std::size_t group, IntView keys, Distinct& distinct);
  void lay_out();
  void assign_rows(std::size_t group, Distinct& distinct);
  void check_rows(std::size_t floats) const;
  template <class T>
  void check_outputs(std::span<const MatrixView<T>> outputs) const;
  const float* weights_of(const FeatureRows& view) const;

  std::vector<Group> groups_;
  HostBags bags_;
  std::vector<FeatureRows> feature_rows_;
  std::size_t id_count_ = 0;  // Over all features.
  Buffer<cpu::RowId> ids_;
  Buffer<float> scales_;
  std::optional<std::size_t> weight_count_;
  Buffer<float> weights_;
  std::vector<std::int64_t> headers_;
  std::vector<Layout> layouts_;
  std::vector<std::size_t> first_words_;
  std::size_t words_ = 0;
  Buffer<Key> keys_;
};

Route::State::State(std::span<const Feature> features, const JaggedBatch& batch, bool pooled)
    : groups_(groups_of(features, pooled)), bags_(checked_bags(features, batch)) {
  const auto needs_scales = [&](const Feature& feature) {
    return pooled && feature.pooling == Pooling::kMean && bags_[feature.input].offsets != nullptr;
  };
  for (const Feature& feature : features) id_count_ += bags_[feature.input].count;
  if (id_count_ >> 31 != 0)
    fail("lookup", "the features read ", id_count_,
         " ids, and when sharded must read fewer than 2^31");
  ids_ = Buffer<cpu::RowId>(id_count_ + features.size() * cpu::kLookAhead);
  scales_ = Buffer<float>(std::ranges::count_if(features, needs_scales) * batch.samples);
  if (pooled && batch.weights) {
    weights_ = Buffer<float>(weight_count_.emplace(batch.weights->size()));
    std::ranges::copy(*batch.weights, weights_.data());
  }
  cpu::RowId* next_ids = ids_.data();
  float* next_scales = scales_.data();
  std::size_t column = 0;
  feature_rows_.reserve(features.size());
  for (const Feature& feature : features) {
    const InputBags& input = bags_[feature.input];
    feature_rows_.push_back({.dim = feature.table.dim(),
                             .output = pooled ? 0 : feature_rows_.size(),
                             .column = column,
                             .first = input.first,
                             .ids = {next_ids, input.count},
                             .bags = pooled ? batch.samples : input.count,
                             .offsets = pooled ? input.offsets : nullptr,
                             .scales = needs_scales(feature) ? next_scales : nullptr});
    next_ids = std::fill_n(next_ids + input.count, cpu::kLookAhead, cpu::kNoRow);
    next_scales += needs_scales(feature) ? batch.samples : 0;
    column += pooled ? feature.table.dim() : 0;
  }

  headers_.resize(groups_[0].placement.ranks * (1 + groups_.size()));
  std::vector<Distinct> distinct(groups_.size());
  const int threads = threads_for(id_count_, kRouteGrain);
  parallel_for(groups_.size(), threads,
               [&](std::size_t g, int /*worker*/) { make_distinct(g, batch.keys, distinct[g]); });
  lay_out();
  parallel_for(groups_.size(), threads,
               [&](std::size_t g, int /*worker*/) { assign_rows(g, distinct[g]); });
}

void Route::State::make_distinct(std::size_t g, IntView keys, Distinct& distinct) {
  const Group& group = groups_[g];
  std::size_t count = 0;
  for (const std::size_t f : group.features) count += feature_rows_[f].ids.size();
  distinct.keys = Buffer<Key>(count + 2);
  distinct.counts = Buffer<std::uint32_t>(group.counts ? count + 1 : 0);
  distinct.places = Buffer<std::uint32_t>(count + 1);
  const std::size_t mask = std::bit_ceil(4 * count) - 1;
  const Buffer<std::uint32_t> slots(mask + 1);
  std::fill_n(slots.data(), mask + 1, 0);

  const std::optional<Key> padding = group.table.options().padding_idx;
  Key* known = distinct.keys.data();
  std::uint32_t end = 1;
  const auto number_of = [&](Key key) {
    if (key == padding) return cpu::kNoRow;
    // An empty slot reads as the key itself, so that no branch depends on whether the key is new.
    known[0] = known[end] = key;
    std::size_t slot = mix64(key) & mask;
    while (known[slots[slot]] != key) slot = (slot + 1) & mask;
    const std::uint32_t is_new = slots[slot] == 0 ? 1 : 0;
    const std::uint32_t number = slots[slot] |= end & -is_new;
    end += is_new;
    return number;
  };
  if (group.counts) std::fill_n(distinct.counts.data(), count + 1, 0);
  for (const std::size_t f : group.features) {
    const FeatureRows& view = feature_rows_[f];
    keys.visit([&](const auto* all) {
      std::transform(all + view.first, all + view.first + view.ids.size(), view.ids.begin(),
                     number_of);
    });
    for (std::size_t i = 0; group.counts && i < view.ids.size(); ++i)
      ++distinct.counts[view.ids[i]];
    if (view.scales != nullptr) fill_scales(view);
  }
  distinct.end = end;

  std::vector<std::int64_t> counts(group.placement.ranks);
  for (std::size_t d = 1; d < end; ++d)
    ++counts[distinct.places[d] = group.placement.owner_of(known[d])];
  for (std::size_t r = 0; r < counts.size(); ++r)
    headers_[r * (1 + groups_.size()) + 1 + g] = counts[r];
}

void Route::State::lay_out() {
  const auto [narrowest, widest] = std::ranges::minmax_element(groups_, {}, &Group::dim);
  std::size_t floats = round_up(widest->dim, cpu::kCacheLine / sizeof(float));
  layouts_.reserve(groups_[0].placement.ranks);
  first_words_.reserve(groups_[0].placement.ranks);
  for (std::size_t at = 0; at < headers_.size(); at += 1 + groups_.size()) {
    headers_[at] = static_cast<std::int64_t>(floats);
    const Layout& layout = layouts_.emplace_back(groups_, std::span(headers_).subspan(at));
    first_words_.push_back(words_);
    words_ += layout.words;
    floats += layout.floats;
  }
  if (floats / narrowest->dim > std::numeric_limits<std::int32_t>::max()) {
    fail("lookup", "the batch's distinct rows have ", floats,
         " values, too many for one sharded lookup with a table of dim ", narrowest->dim);
  }
  keys_ = Buffer<Key>(words_);
}

void Route::State::assign_rows(std::size_t g, Distinct& distinct) {
  struct Cursor {
    Key* keys;
    Key* repeats;
    std::uint32_t row;
  };
  const Group& group = groups_[g];
  std::vector<Cursor> cursors;
  cursors.reserve(layouts_.size());
  for (std::size_t r = 0; r < layouts_.size(); ++r) {
    const Layout::Part& part = layouts_[r].parts[g];
    Key* message = keys_.data() + first_words_[r];
    cursors.push_back({message + part.keys, message + part.repeats,
                       static_cast<std::uint32_t>((layouts_[r].start + part.rows) / group.dim)});
  }
  distinct.places[0] = cpu::kNoRow;
  for (std::size_t d = 1; d < distinct.end; ++d) {
    Cursor& cursor = cursors[distinct.places[d]];
    *cursor.keys++ = distinct.keys[d];
    if (group.counts) *cursor.repeats++ = distinct.counts[d] - 1;
    distinct.places[d] = cursor.row++;
  }
  for (const std::size_t f : group.features) {
    for (cpu::RowId& id : feature_rows_[f].ids) id = distinct.places[id];
  }
}

void Route::State::check_rows(std::size_t floats) const {
  const std::size_t wanted = layouts_.back().start + layouts_.back().floats;
  if (floats != wanted) fail("lookup", "the rows have ", floats, " values, not ", wanted);
}

template <class T>
void Route::State::check_outputs(std::span<const MatrixView<T>> outputs) const {
  if (outputs.size() != feature_rows_.back().output + 1)
    fail("lookup", "there are ", outputs.size(), " outputs");
  for (const FeatureRows& view : feature_rows_) {
    const FeatureRows& last = outputs.size() == 1 ? feature_rows_.back() : view;
    if (std::is_const_v<T> && outputs[view.output].data == nullptr) continue;
    check_shape("lookup", "an output", outputs[view.output], view.bags, last.column + last.dim);
  }
}

const float* Route::State::weights_of(const FeatureRows& view) const {
  return weight_count_ ? weights_.data() + view.first : nullptr;
}

void Route::State::pool(std::span<const float> rows,
                        std::span<const MatrixView<float>> outputs) const {
  check_rows(rows.size());
  check_outputs(outputs);
  std::vector<cpu::PoolTask> tasks;
  tasks.reserve(feature_rows_.size());
  for (const FeatureRows& view : feature_rows_) {
    const MatrixView<float>& output = outputs[view.output];
    tasks.push_back({.rows = as_rows(rows.data(), view.dim),
                     .ids = view.ids.data(),
                     .offsets = view.offsets,
                     .weights = weights_of(view),
                     .scales = view.scales,
                     .begin = 0,
                     .end = view.bags,
                     .output = view.bags > 0 ? output.data + view.column : nullptr,
                     .stride = output.stride,
                     .streaming = output.rows * output.columns * 4 >= cpu::kStreamingBytes});
  }
  cpu::pool(tasks);
}

void Route::State::sum(std::span<const MatrixView<const float>> gradients,
                       std::span<float> sums) const {
  check_rows(sums.size());
  check_outputs(gradients);
  parallel_for(
      groups_.size(), threads_for(id_count_, kRouteGrain), [&](std::size_t g, int /*worker*/) {
        for (const Layout& layout : layouts_) {
          const Layout::Part& part = layout.parts[g];
          const std::size_t end = g + 1 < groups_.size() ? layout.parts[g + 1].rows : layout.floats;
          std::ranges::fill(sums.subspan(layout.start + part.rows, end - part.rows), 0.0F);
        }
        for (const std::size_t f : groups_[g].features) {
          const FeatureRows& view = feature_rows_[f];
          const MatrixView<const float>& gradient = gradients[view.output];
          if (gradient.data == nullptr || view.bags == 0) continue;
          cpu::kernels().scatter({.sums = sums.data(),
                                  .dim = view.dim,
                                  .ids = view.ids.data(),
                                  .offsets = view.offsets,
                                  .weights = weights_of(view),
                                  .scales = view.scales,
                                  .bags = view.bags,
                                  .gradient = gradient.data + view.column,
                                  .stride = gradient.stride});
        }
      });
}

void Route::State::weight_gradient(std::span<const float> rows, MatrixView<const float> gradient,
                                   std::span<float> result) const {
  check_rows(rows.size());
  check_outputs<const float>({&gradient, 1});
  if (result.size() != weight_count_)
    fail("weight_gradient", "the result does not fit the weights");
  std::ranges::fill(result, 0.0F);
  parallel_ranges(gradient.rows, gradient.rows * kRouteGrain / (id_count_ + 1),
                  [&](std::size_t begin, std::size_t end) {
                    for (const FeatureRows& view : feature_rows_) {
                      const cpu::RowsView matrix = as_rows(rows.data(), view.dim);
                      const auto start_of = [&](std::size_t bag) {
                        return view.offsets != nullptr ? view.offsets[bag] : bag;
                      };
                      for (std::size_t bag = begin; bag < end; ++bag) {
                        const float* upstream = gradient.data + bag * gradient.stride + view.column;
                        const float scale = view.scales != nullptr ? view.scales[bag] : 1.0F;
                        for (std::size_t i = start_of(bag); i < start_of(bag + 1); ++i) {
                          if (view.ids[i] == cpu::kNoRow) continue;
                          result[view.first + i] +=
                              scale * cpu::kernels().dot(matrix, view.ids[i], upstream);
                        }
                      }
                    }
                  });
}

Route::Route(std::span<const Feature> features, const JaggedBatch& batch, bool pooled)
    : state_(std::make_unique<State>(features, batch, pooled)) {}
Route::Route(Route&&) noexcept = default;
Route& Route::operator=(Route&&) noexcept = default;
Route::~Route() = default;

MatrixView<const std::int64_t> Route::headers() const {
  return {state_->headers_.data(), state_->layouts_.size(), 1 + state_->groups_.size()};
}

std::span<const Key> Route::keys() const { return {state_->keys_.data(), state_->words_}; }

std::span<const Route::FeatureRows> Route::feature_rows() const { return state_->feature_rows_; }

MessageSizes Route::sizes() const { return sizes_of(state_->layouts_); }

void Route::pool(std::span<const float> rows, std::span<const MatrixView<float>> outputs) const {
  state_->pool(rows, outputs);
}

void Route::sum(std::span<const MatrixView<const float>> gradients, std::span<float> sums) const {
  state_->sum(gradients, sums);
}

void Route::weight_gradient(std::span<const float> rows, MatrixView<const float> gradient,
                            std::span<float> result) const {
  state_->weight_gradient(rows, gradient, result);
}

}  // namespace keyrow::shard
