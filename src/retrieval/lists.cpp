#include "retrieval/lists.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "retrieval/dot.h"

namespace keyrow::retrieval {
namespace {

class ItemSet {
 public:
  explicit ItemSet(std::span<const std::uint32_t> items, std::span<const Scored> more = {})
      : items_(items.begin(), items.end()) {
    for (const Scored entry : more) items_.push_back(item_of(entry));
    std::ranges::sort(items_);
  }

  bool has(std::uint32_t item) const { return std::ranges::binary_search(items_, item); }

 private:
  std::vector<std::uint32_t> items_;
};

std::span<const std::uint32_t> excluded_items(const ListRequest& request) {
  if (request.options.include_seen) return {};
  return request.history.seen;
}

void popular_list(const ListRequest& request, std::vector<Scored>& list) {
  const ModelArrays& model = request.model;
  const ItemSet excluded(excluded_items(request));
  for (std::uint32_t item = 0; item < model.item_count() && list.size() < request.options.k;
       ++item) {
    if (!excluded.has(item))
      list.push_back(
          scored(static_cast<float>(model.stats[item].degree / model.total_degree), item));
  }
}

std::size_t vector_list(const ListRequest& request, std::vector<Scored>& list) {
  if (!request.nearest) return request.options.k + request.history.seen.size();
  const ItemSet excluded(excluded_items(request));
  for (const Scored entry : *request.nearest) {
    if (list.size() < request.options.k && !excluded.has(item_of(entry))) list.push_back(entry);
  }
  return 0;
}

// The best candidates, each with its softmax among the unseen ones.
void rank_candidates(const ListRequest& request, std::vector<Scored>& list) {
  const Candidates& candidates = request.candidates;
  std::vector<float> logits(candidates.items().size());
  for (std::size_t f = 0; f < kFeatures; ++f) {
    const std::span<const float> values = candidates.feature(f);
    const float weight = request.model.weights[f];
    for (std::size_t c = 0; c < logits.size(); ++c) logits[c] += weight * values[c];
  }
  const std::size_t unseen = candidates.unseen_count();
  const auto base = std::span(logits).first(unseen > 0 ? unseen : logits.size());
  if (base.empty()) return;
  const float highest = std::ranges::max(base);
  for (float& logit : logits) logit = std::exp(std::clamp(logit - highest, -60.0F, 60.0F));
  const float total = std::accumulate(base.begin(), base.end(), 0.0F);
  if (!std::isfinite(total)) request.model.storage->refuse();
  std::vector<Scored> entries(logits.size());
  for (std::size_t c = 0; c < logits.size(); ++c)
    entries[c] = scored(logits[c] / total, candidates.items()[c]);
  const std::span<const Scored> best = sorted_best(entries, request.options.k);
  list.assign(best.begin(), best.end());
}

// Goes on with the unseen items of another list. They get scores that fall from the last one.
void append(const ListRequest& request, std::span<const Scored> others, std::vector<Scored>& list) {
  const ItemSet taken(request.history.seen, list);
  const float last = list.empty() ? 0 : score_of(list.back());
  float place = 1;
  for (const Scored entry : others) {
    if (list.size() < request.options.k && !taken.has(item_of(entry)))
      list.push_back(scored(last / ++place, item_of(entry)));
  }
}

}  // namespace

std::size_t recommended_list(const ListRequest& request, std::vector<Scored>& list) {
  const auto& [model, options, history, candidates, nearest] = request;
  if (options.method == Method::kPopularity || history.sources.empty()) {
    popular_list(request, list);
    return 0;
  }
  if (options.method == Method::kVectors) return vector_list(request, list);

  const std::size_t wanted = std::max(options.k, kWalkCandidates) + history.seen.size();
  if (!candidates.walk(model, history) && !nearest) return wanted;
  candidates.describe(model, history, nearest.value_or(std::span<const Scored>()),
                      options.include_seen);
  rank_candidates(request, list);
  const std::size_t excluded = excluded_items(request).size();
  const auto is_complete = [&] {
    return list.size() == request.options.k || list.size() + excluded >= request.model.item_count();
  };
  if (is_complete()) return 0;
  append(request, sorted_best(candidates.reach(model, history), options.k + list.size()), list);
  if (is_complete()) return 0;
  if (!nearest) {
    list.clear();
    return wanted;
  }
  append(request, *nearest, list);
  return 0;
}

std::size_t similar_list(const ListRequest& request, std::vector<Scored>& list) {
  const auto& [model, options, history, candidates, nearest] = request;
  if (history.sources.empty()) return 0;
  const std::uint32_t item = history.sources[0];
  const auto neighbors = model.neighbors.list(model.neighbor_offsets, item);
  if (neighbors.size() < std::min(options.k, model.item_count() - 1) && !nearest)
    return options.k + 1;

  std::vector<std::uint32_t> items;
  for (const Neighbor& neighbor : neighbors) items.push_back(model.checked_item(neighbor.item));
  items.push_back(item);
  std::vector<const float*> rows(items.size());
  std::vector<float> buffer;
  model.storage->read_vectors(model, items, rows.data(), buffer);
  const ItemStats own = model.stats[item];
  for (std::size_t n = 0; n < neighbors.size(); ++n) {
    const ItemStats other = model.stats[items[n]];
    const double shared = neighbors[n].share() * own.affinity *
                          std::pow(std::max(other.degree, 1.0F), -kNeighborExponent);
    const double by_users = std::min(shared / (double{own.self_norm} * other.self_norm), 1.0);
    const double by_vectors = std::clamp(dot(rows[n], rows.back(), model.dim), 0.0F, 1.0F);
    if (std::isnan(by_users + by_vectors)) model.storage->refuse();
    list.push_back(scored(static_cast<float>((by_users + by_vectors) / 2), items[n]));
  }
  list.resize(sorted_best(list, options.k).size());
  if (nearest) append(request, *nearest, list);
  return 0;
}

}  // namespace keyrow::retrieval
