#include "keyrow/shard/route.h"

#include <algorithm>
#include <limits>

#include "base/parallel.h"
#include "base/shapes.h"
#include "shard/message.h"
#include "shard/router.h"
#include "table/batch.h"

namespace keyrow::shard {
namespace {

constexpr std::size_t kFloatsInALine = 16;

// Also checks all that can be checked without reading the batch.
std::vector<RoutedFeature> routed_features(std::span<const Feature> features,
                                           const JaggedBatch& batch, bool pooled) {
  check_batch(features, batch);
  std::vector<RoutedFeature> routed;
  routed.reserve(features.size());
  std::size_t column = 0;
  for (const Feature& feature : features) {
    routed.push_back({.input = feature.input,
                      .dim = feature.table.dim(),
                      .is_mean = pooled && feature.pooling == Pooling::kMean,
                      .output = pooled ? 0 : routed.size(),
                      .column = column});
    column += pooled ? feature.table.dim() : 0;
  }
  return routed;
}

}  // namespace

struct Route::State {
  enum class Stage : std::uint8_t { kCounted, kWritten, kPooled };

  State(std::span<const Feature> given, const JaggedBatch& batch, bool is_pooled);

  std::size_t header_size() const { return kHeaderCounts + groups.size(); }
  void lay_out();
  void check_stage(Stage wanted) const;
  void check_rows(std::span<const float> rows) const;
  template <class T>
  void check_outputs(std::span<const MatrixView<T>> outputs) const;

  std::vector<RoutedFeature> features;
  std::vector<KeyGroup> groups;
  Device device;
  bool pooled;
  std::size_t samples;
  std::optional<std::size_t> weight_count;
  std::unique_ptr<DeviceRoute> route;
  Stage stage = Stage::kCounted;
  std::vector<std::int64_t> headers;
  std::vector<Layout> layouts;  // By rank.
  std::size_t zeros = 0;
  std::size_t words = 0;
  std::size_t floats = 0;
};

Route::State::State(std::span<const Feature> given, const JaggedBatch& batch, bool is_pooled)
    : features(routed_features(given, batch, is_pooled)),
      groups(groups_of(given, is_pooled)),
      device(device_of(given)),
      pooled(is_pooled),
      samples(batch.samples) {
  check_reachable(device, batch);
  if (pooled && batch.weights) weight_count = batch.weights->size();
  route = router_of(device).route({groups, features, batch, pooled});
  lay_out();
}

void Route::State::lay_out() {
  std::size_t max_ids = 0;
  for (const KeyGroup& group : groups) {
    std::size_t ids = 0;
    for (const std::size_t f : group.features) ids += route->id_count(f);
    max_ids = std::max(max_ids, ids);
  }
  const auto ranks = static_cast<std::size_t>(groups[0].placement.ranks);
  const auto local = static_cast<std::size_t>(groups[0].placement.rank);
  headers.resize(ranks * header_size());
  const auto [narrowest, widest] = std::ranges::minmax_element(groups, {}, &KeyGroup::dim);
  floats = zeros = round_up(widest->dim, kFloatsInALine);
  const auto add = [&](std::size_t rank) {
    const std::span header = std::span(headers).subspan(rank * header_size());
    header[kHeaderPlace] = static_cast<std::int64_t>(floats);
    header[kHeaderRepeats] = static_cast<std::int64_t>(max_ids);
    std::ranges::copy(route->key_counts().subspan(rank * groups.size(), groups.size()),
                      &header[kHeaderCounts]);
    Layout layout(groups, header);
    words += layout.words;
    floats += layout.floats;
    return layout;
  };
  const Layout first = add(local);
  layouts.reserve(ranks);
  for (std::size_t r = 0; r < ranks; ++r) layouts.push_back(r == local ? first : add(r));
  if (floats / narrowest->dim > std::numeric_limits<std::int32_t>::max()) {
    fail("lookup", "the batch's distinct rows have ", floats,
         " values, too many for one sharded lookup with a table of dim ", narrowest->dim);
  }
}

void Route::State::check_stage(Stage wanted) const {
  if (stage == wanted || (wanted == Stage::kWritten && stage == Stage::kPooled)) return;
  fail<std::logic_error>("lookup", "a route writes its keys once, then pools, and then sums");
}

void Route::State::check_rows(std::span<const float> rows) const {
  if (rows.size() != floats) fail("lookup", "the rows have ", rows.size(), " values, not ", floats);
  check_reachable(device, {rows.data()});
}

template <class T>
void Route::State::check_outputs(std::span<const MatrixView<T>> outputs) const {
  if (outputs.size() != features.back().output + 1)
    fail("lookup", "there are ", outputs.size(), " outputs");
  for (std::size_t o = 0; o < outputs.size(); ++o) {
    if (std::is_const_v<T> && outputs[o].data == nullptr) continue;
    const RoutedFeature& last = pooled ? features.back() : features[o];
    check_shape("lookup", "an output", outputs[o], pooled ? samples : route->id_count(o),
                last.column + last.dim);
    check_reachable(device, {outputs[o].data});
  }
}

Route::Route(std::span<const Feature> features, const JaggedBatch& batch, bool pooled)
    : state_(std::make_unique<State>(features, batch, pooled)) {}
Route::Route(Route&&) noexcept = default;
Route& Route::operator=(Route&&) noexcept = default;
Route::~Route() = default;

MatrixView<const std::int64_t> Route::headers() const {
  return {state_->headers.data(), state_->layouts.size(), state_->header_size()};
}

MessageSizes Route::sizes() const { return sizes_of(state_->layouts); }

std::size_t Route::zeros() const { return state_->zeros; }

void Route::write_keys(std::span<Key> words) {
  State& state = *state_;
  state.check_stage(State::Stage::kCounted);
  if (words.size() != state.words)
    fail("lookup", "the keys have ", words.size(), " words, not ", state.words);
  check_reachable(state.device, {words.data()});
  std::vector<KeyPlace> places;
  places.reserve(state.layouts.size() * state.groups.size());
  std::size_t first = 0;
  for (const Layout& layout : state.layouts) {
    for (std::size_t g = 0; g < layout.parts.size(); ++g) {
      const Layout::Part& part = layout.parts[g];
      const std::size_t end =
          g + 1 < layout.parts.size() ? layout.parts[g + 1].rows : layout.floats;
      places.push_back({.keys = first + part.keys,
                        .repeats = first + part.repeats,
                        .rows = layout.start + part.rows,
                        .rows_end = layout.start + end});
    }
    first += layout.words;
  }
  state.route->write_keys(places, words);
  state.stage = State::Stage::kWritten;
}

void Route::pool(std::span<const float> rows, std::span<const MatrixView<float>> outputs) {
  state_->check_stage(State::Stage::kWritten);
  state_->check_rows(rows);
  state_->check_outputs(outputs);
  state_->route->pool(rows, outputs);
  state_->stage = State::Stage::kPooled;
}

void Route::sum(std::span<const MatrixView<const float>> gradients, std::span<float> sums) const {
  state_->check_stage(State::Stage::kPooled);
  state_->check_rows(sums);
  state_->check_outputs(gradients);
  state_->route->sum(gradients, sums);
}

void Route::weight_gradient(std::span<const float> rows, MatrixView<const float> gradient,
                            std::span<float> result) const {
  state_->check_stage(State::Stage::kPooled);
  state_->check_rows(rows);
  state_->check_outputs<const float>({&gradient, 1});
  if (result.size() != state_->weight_count)
    fail("weight_gradient", "the result does not fit the weights");
  check_reachable(state_->device, {result.data()});
  if (!result.empty()) state_->route->weight_gradient(rows, gradient, result);
}

std::vector<bool> has_few_keys(std::span<const Feature> features, const JaggedBatch& batch,
                               std::size_t bags_per_key) {
  if (bags_per_key == 0) fail("lookup", "bags_per_key must be at least 1");
  const std::vector<RoutedFeature> routed = routed_features(features, batch, /*pooled=*/true);
  const std::vector<KeyGroup> groups = groups_of(features, /*pooled=*/true);
  const Device device = device_of(features);
  check_reachable(device, batch);
  std::vector<std::size_t> limits;
  limits.reserve(groups.size());
  for (const KeyGroup& group : groups)
    limits.push_back(group.features.size() * batch.samples / bags_per_key);
  const std::vector<bool> few =
      router_of(device).has_few_keys({groups, routed, batch, true}, limits);
  std::vector<bool> result(features.size());
  for (std::size_t g = 0; g < groups.size(); ++g) {
    for (const std::size_t f : groups[g].features) result[f] = few[g];
  }
  return result;
}

}  // namespace keyrow::shard
