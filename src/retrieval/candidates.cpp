#include "retrieval/candidates.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "math/initial.h"
#include "retrieval/dot.h"

namespace keyrow::retrieval {
namespace {

// Stored weights follow this order. The first eight are the logs of walks, each a sum over the
// sources of weight times share, with what the comment says.
enum FeatureIndex : std::uint8_t {
  kWalk,         // Times walk_scale. It chooses the candidates.
  kShareWalk,    // Nothing more.
  kRareWalk,     // Times less for a source that the others lead to.
  kPlainWalk,    // Times plain_scale.
  kSquaredWalk,  // That, squared.
  kBroadWalk,    // By the broad shares.
  kSourceCount,  // With 1 for each weight and share.
  kRecentWalk,   // Times less for an older source; without times, more for one that is led to.
  kLinearWalk,
  kWalkByActivity,  // Activity is the log of the number of sources.
  kIsUnreached,
  kPopularity,
  kSquaredPopularity,
  kPopularityByActivity,
  kUserActivity,
  kAffinity,
  kLength,
  kCosine,
  kSquaredCosine,
  kCosineByActivity,
  kHalfCosine,    // Of the first half of the dimensions.
  kEighthCosine,  // Of the first eighth.
  kSkewedCosine,  // With the sources weighted by their lengths and their recency.
  kScaledCosine,  // Times the root of the item's length.
};
static_assert(kScaledCosine + 1 == kFeatures);

float ln(float x) { return math::logarithm<math::Scalar>(x); }

}  // namespace

constexpr Weights kPriorWeights = [] {
  Weights weights = {};
  weights[kShareWalk] = weights[kRareWalk] = weights[kBroadWalk] = 0.4F;
  weights[kPopularity] = 0.3F;
  weights[kCosine] = weights[kHalfCosine] = weights[kEighthCosine] = 0.7F;
  return weights;
}();

std::span<Scored> Candidates::reach(const ModelArrays& model, const History& history) {
  const std::size_t count = model.item_count();
  if (std::exchange(is_dirty_, true) || sums_.size() < count) {
    sums_.assign(count, 0);
    places_.assign(count, 0);
  }
  reached_.resize(std::max(reached_.size(), history.sources.size() * kMaxNeighbors + 1));
  float* const sums = sums_.data();
  std::uint32_t* reached = reached_.data();
  float total_scale = 1e-30F;
  for (std::size_t s = 0; s < history.sources.size(); ++s) {
    const float walk_scale = model.stats[history.sources[s]].walk_scale;
    const float scale = history.weights[s] * walk_scale;
    total_scale += walk_scale;
    const auto neighbors = model.neighbors.list(model.neighbor_offsets, history.sources[s]);
    if (neighbors.size() > kMaxNeighbors) model.storage->refuse();
    for (const Neighbor neighbor : neighbors) {
      if (neighbor.item >= count) model.storage->refuse();
      const float sum = sums[neighbor.item];
      *reached = neighbor.item;
      reached += std::bit_cast<std::uint32_t>(sum) == 0 ? 1 : 0;
      sums[neighbor.item] = sum + scale * neighbor.share();
    }
  }
  overlaps_.clear();
  for (const std::uint32_t source : history.sources)
    overlaps_.push_back(sums[source] * static_cast<float>(history.sources.size()) / total_scale);
  for (const std::uint32_t item : history.seen) sums[item] = 0;

  choices_.resize(std::max(choices_.size(), reached_.size()));
  std::size_t choices = 0;
  for (const std::uint32_t item : std::span(reached_.data(), reached)) {
    const float sum = std::exchange(sums[item], 0);
    choices_[choices] = scored(sum, item);
    choices += sum > 0 ? 1 : 0;
  }
  is_dirty_ = false;
  return {choices_.data(), choices};
}

bool Candidates::walk(const ModelArrays& model, const History& history) {
  items_.clear();
  for (const Scored entry : keep_best(reach(model, history), kWalkCandidates))
    items_.push_back(item_of(entry));
  return items_.size() == kWalkCandidates ||
         items_.size() + history.seen.size() >= model.item_count();
}

void Candidates::add(std::uint32_t item) {
  items_.push_back(item);
  places_[item] = static_cast<std::uint32_t>(items_.size());
}

void Candidates::choose(const ModelArrays& model, const History& history,
                        std::span<const Scored> nearest, bool include_seen) {
  constexpr std::uint32_t kSeen = UINT32_MAX;
  for (const std::uint32_t item : history.seen) places_[item] = kSeen;
  for (std::uint32_t i = 0; i < items_.size(); ++i) places_[items_[i]] = i + 1;
  for (const Scored entry : nearest) {
    if (items_.size() < kWalkCandidates && places_[item_of(entry)] == 0) add(item_of(entry));
  }
  std::size_t popular = 0;
  for (std::uint32_t item = 0; item < model.item_count() && popular < kPopularCandidates; ++item) {
    popular += places_[item] == kSeen ? 0 : 1;
    if (places_[item] == 0) add(item);
  }
  unseen_ = items_.size();
  for (const std::uint32_t item : history.seen) {
    places_[item] = 0;
    if (include_seen) add(item);
  }
}

void Candidates::describe(const ModelArrays& model, const History& history,
                          std::span<const Scored> nearest, bool include_seen) {
  is_dirty_ = true;
  choose(model, history, nearest, include_seen);
  features_.resize(kFeatures * items_.size());
  describe_walks(model, history);
  for (const std::uint32_t item : items_) places_[item] = 0;
  is_dirty_ = false;

  const float activity = ln(static_cast<float>(history.sources.size())) - 2.5F;
  for (std::size_t c = 0; c < items_.size(); ++c)
    line(kWalkByActivity)[c] = line(kWalk)[c] * activity;
  describe_items(model, activity);
  describe_vectors(model, history, activity);
}

void Candidates::describe_walks(const ModelArrays& model, const History& history) {
  walks_.assign(items_.size() + 1, {});
  const std::size_t count = model.item_count();
  const std::uint32_t* const places = places_.data();
  for (std::size_t s = 0; s < history.sources.size(); ++s) {
    const ItemStats stats = model.stats[history.sources[s]];
    const float weight = history.weights[s];
    const float overlap = std::sqrt(0.02F + overlaps_[s]);
    const float recency = model.has_times ? recency_of(s) : overlap;
    const Quad low_factors = weight * Quad{stats.walk_scale, 1, 1 / overlap, stats.plain_scale};
    const Quad high_factors = {weight * stats.plain_scale * stats.plain_scale, weight, 1,
                               weight * recency};
    // Few neighbors are candidates, and no branch could foresee which.
    std::array<Neighbor, kMaxNeighbors + 1> hits;
    std::size_t hit_count = 0;
    const auto neighbors = model.neighbors.list(model.neighbor_offsets, history.sources[s]);
    if (neighbors.size() > kMaxNeighbors) model.storage->refuse();
    for (Neighbor neighbor : neighbors) {
      if (neighbor.item >= count) model.storage->refuse();
      neighbor.item = places[neighbor.item];
      hits[hit_count] = neighbor;
      hit_count += neighbor.item != 0 ? 1 : 0;
    }
    for (const Neighbor& hit : std::span(hits.data(), hit_count)) {
      const float share = hit.share();
      float* sums = walks_[hit.item].data();
      const Quad added[] = {
          quad_at(sums) + low_factors * share,
          quad_at(sums + 4) + high_factors * Quad{share * share, hit.broad_share(), 1, share}};
      std::memcpy(sums, added, sizeof added);
    }
  }

  const std::size_t size = items_.size();
  for (std::size_t w = 0; w < kWalks; ++w) {
    float* values = line(w);
    for (std::size_t c = 0; c < size; ++c) values[c] = walks_[c + 1][w];
    float highest = 1e-30F;
    for (std::size_t c = 0; c < unseen_; ++c) highest = std::max(highest, values[c]);
    const float scale = 1 / highest;
    for (std::size_t c = 0; c < size; ++c) values[c] = std::min(values[c] * scale, 1.0F);
    if (w == kWalk) std::copy_n(values, size, line(kLinearWalk));
    for (std::size_t c = 0; c < size; ++c) values[c] = ln(values[c] + 0.02F);
  }
  for (std::size_t c = 0; c < size; ++c)
    line(kIsUnreached)[c] = walks_[c + 1][kSourceCount] == 0 ? 1 : 0;
}

void Candidates::describe_items(const ModelArrays& model, float activity) {
  const std::size_t size = items_.size();
  for (std::size_t c = 0; c < size; ++c) {
    const ItemStats stats = model.stats[items_[c]];
    line(kPopularity)[c] = stats.degree + 0.5F;
    line(kUserActivity)[c] = stats.user_activity;
    line(kAffinity)[c] = stats.affinity + 0.01F;
    line(kLength)[c] = stats.length + 0.01F;
    line(kScaledCosine)[c] = std::sqrt(stats.length);
  }
  for (const FeatureIndex f : {kPopularity, kAffinity, kLength})
    std::transform(line(f), line(f) + size, line(f), ln);
  for (std::size_t c = 0; c < size; ++c) {
    const float popularity = line(kPopularity)[c] - 3;
    line(kSquaredPopularity)[c] = popularity * popularity / 3;
    line(kPopularityByActivity)[c] = popularity * activity;
  }
}

void Candidates::describe_vectors(const ModelArrays& model, const History& history,
                                  float activity) {
  const std::size_t dim = model.dim;
  directions_.resize(2 * dim);
  float* const query = directions_.data();
  history.direction(model, false, {query, dim});
  history.direction(model, true, {query + dim, dim});
  rows_.resize(items_.size());
  model.storage->read_vectors(model, items_, rows_.data(), row_buffer_);

  const std::size_t half = (dim + 1) / 2;
  const std::size_t eighth = (dim + 7) / 8;
  const float half_scale = inverse_root(dot(query, query, half));
  const float eighth_scale = inverse_root(dot(query, query, eighth));
  for (std::size_t c = 0; c < items_.size(); ++c) {
    const float* row = rows_[c];
    for (std::size_t d = 0; c + 3 < items_.size() && d < dim; d += 16)
      __builtin_prefetch(rows_[c + 3] + d);
    const float first = dot(query, row, eighth);
    const float second = first + dot(query + eighth, row + eighth, half - eighth);
    const float cosine = second + dot(query + half, row + half, dim - half);
    const float first_square = dot(row, row, eighth);
    const float second_square = first_square + dot(row + eighth, row + eighth, half - eighth);
    line(kCosine)[c] = cosine;
    line(kSquaredCosine)[c] = cosine * std::abs(cosine);
    line(kCosineByActivity)[c] = cosine * activity;
    line(kHalfCosine)[c] = second * half_scale * inverse_root(second_square);
    line(kEighthCosine)[c] = first * eighth_scale * inverse_root(first_square);
    line(kSkewedCosine)[c] = dot(query + dim, row, dim);
    line(kScaledCosine)[c] *= cosine;
  }
}

}  // namespace keyrow::retrieval
