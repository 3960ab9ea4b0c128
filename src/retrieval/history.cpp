#include "retrieval/history.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "retrieval/dot.h"

namespace keyrow::retrieval {
namespace {

void add_item(History& history, std::uint32_t item, float weight) {
  history.seen.push_back(item);
  if (weight > 1e-6F && history.sources.size() < kMaxHistory) {
    history.sources.push_back(item);
    history.weights.push_back(weight);
  }
}

void forget_items(History& history) {
  history.seen.clear();
  history.sources.clear();
  history.weights.clear();
}

}  // namespace

void History::read_user(const ModelArrays& model, std::int32_t user) {
  forget_items(*this);
  if (user < 0) return;
  const auto items = model.history_items.list(model.history_offsets, user);
  const auto strengths = model.history_strengths.list(model.history_offsets, user);
  for (std::size_t i = 0; i < std::min(items.size(), strengths.size()); ++i)
    add_item(*this, model.checked_item(items[i]), damped(strengths[i], model.median_strength));
}

void History::read_keys(const ModelArrays& model, std::span<const Key> oldest_first) {
  forget_items(*this);
  std::unordered_map<std::uint32_t, float> counts;
  std::vector<std::uint32_t> items;
  for (std::size_t i = oldest_first.size(); i-- > 0;) {
    const std::int32_t item = model.find(Side::kItem, oldest_first[i]);
    if (item >= 0 && ++counts[item] == 1) items.push_back(item);
  }
  if (!model.has_times && items.size() <= kMaxHistory) std::ranges::sort(items);
  // The list has no weights, so an item that comes once is taken as one of the usual strength.
  for (const std::uint32_t item : items) add_item(*this, item, damped(counts[item], 1));
}

void History::direction(const ModelArrays& model, bool is_skewed, std::span<float> result) const {
  std::array<const float*, kMaxHistory> rows;
  std::vector<float> buffer;
  model.storage->read_vectors(model, sources, rows.data(), buffer);
  std::ranges::fill(result, 0);
  for (std::size_t s = 0; s < sources.size(); ++s) {
    float weight = weights[s];
    if (is_skewed) weight *= model.stats[sources[s]].length * (model.has_times ? recency_of(s) : 1);
    for (std::size_t d = 0; d < result.size(); ++d) result[d] += weight * rows[s][d];
  }
  const float scale = inverse_root(dot(result.data(), result.data(), result.size()));
  for (float& value : result) value *= scale;
}

}  // namespace keyrow::retrieval
