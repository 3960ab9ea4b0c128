#include "retrieval/neighbors.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/parallel.h"
#include "retrieval/top_items.h"

namespace keyrow::retrieval {
namespace {

constexpr std::size_t kItemsPerTask = 16;

std::uint16_t bfloat16_bits(float value) {
  return static_cast<std::uint16_t>((std::bit_cast<std::uint32_t>(value) + 0x8000) >> 16);
}

// The edges of one user that one of them is paired with, and the factor that makes up for the rest.
struct Window {
  std::size_t begin;
  std::size_t end;
  float scale;
};

Window window_around(const Graph& graph, Graph::UserEdge at) {
  const std::size_t first = graph.user_offsets[at.user];
  const std::size_t last = graph.user_offsets[at.user + 1];
  if (last - first <= kMaxHistory) return {first, last, 1};
  const std::size_t begin =
      std::clamp<std::size_t>(at.edge, first + kMaxHistory / 2, last - kMaxHistory / 2) -
      kMaxHistory / 2;
  return {begin, begin + kMaxHistory, static_cast<float>(last - first) / kMaxHistory};
}

class NeighborFinder {
 public:
  // One thread's memory. `sums` is all zeros between two items.
  struct Scratch {
    struct Sums {
      float usual;
      float broad;
    };
    std::vector<Sums> sums;
    std::vector<std::uint32_t> reached;
    std::vector<Scored> choices;
  };

  explicit NeighborFinder(const Graph& graph)
      : graph_(graph),
        user_factors_(powers_of(graph.user_degrees, -0.6)),
        broad_factors_(powers_of(graph.user_degrees, -0.1)),
        item_factors_(powers_of(graph.item_degrees, kNeighborExponent)) {
    for (const double degree : graph.user_degrees)
      activities_.push_back(static_cast<float>(std::log(std::max(degree, 1.0))));
  }

  // No more than this can be found for an item.
  std::size_t max_neighbors(std::size_t item) const {
    const std::size_t limit = std::min(kMaxNeighbors, graph_.item_count());
    std::size_t count = 0;
    for (const Graph::UserEdge at : users_of(item)) {
      if (count >= limit) break;
      count += graph_.user_offsets[at.user + 1] - graph_.user_offsets[at.user] - 1;
    }
    return std::min(count, limit);
  }

  // Returns how many it has written.
  std::size_t find(std::uint32_t item, std::span<Neighbor> list, ItemStats& stats,
                   Scratch& scratch) const {
    const std::span<const std::uint32_t> reached = add_up_users(item, scratch);
    auto* const sums = scratch.sums.data();
    scratch.choices.clear();
    for (const std::uint32_t other : reached) {
      if (other != item)
        scratch.choices.push_back(scored(sums[other].usual * item_factors_[other], other));
    }
    const std::span<const Scored> best = keep_best(scratch.choices, list.size());
    const auto broad = [&](Scored entry) {
      return sums[item_of(entry)].broad * item_factors_[item_of(entry)];
    };
    float total = 0;
    float broad_total = 0;
    for (const Scored entry : best) {
      total += score_of(entry);
      broad_total += broad(entry);
    }
    std::ranges::transform(best, list.begin(), [&](Scored entry) {
      return Neighbor{item_of(entry), bfloat16_bits(score_of(entry) / total),
                      bfloat16_bits(broad(entry) / broad_total)};
    });
    stats = stats_of(item, total, sums[item].usual);
    for (const std::uint32_t other : reached) sums[other] = {};
    return best.size();
  }

 private:
  // A product of two smaller weights could vanish.
  static constexpr float kMinWeight = 1e-6F;

  std::span<const Graph::UserEdge> users_of(std::size_t item) const {
    return {graph_.users.data() + graph_.item_offsets[item],
            graph_.users.data() + graph_.item_offsets[item + 1]};
  }

  std::span<const std::uint32_t> add_up_users(std::size_t item, Scratch& scratch) const {
    scratch.sums.resize(graph_.item_count());
    scratch.reached.resize(graph_.item_count() + 1);
    auto* const sums = scratch.sums.data();
    std::uint32_t* reached = scratch.reached.data();
    const std::int32_t* const items = graph_.items.data();
    const float* const weights = graph_.weights.data();
    const std::span<const Graph::UserEdge> users = users_of(item);
    for (std::size_t u = 0; u < users.size(); ++u) {
      if (u + 4 < users.size()) {
        const Graph::UserEdge ahead = users[u + 4];
        __builtin_prefetch(&graph_.user_offsets[ahead.user]);
        __builtin_prefetch(items + ahead.edge);
        __builtin_prefetch(weights + ahead.edge);
      }
      const Graph::UserEdge at = users[u];
      if (weights[at.edge] < kMinWeight) continue;
      const auto [begin, end, scale] = window_around(graph_, at);
      const float usual = scale * weights[at.edge] * user_factors_[at.user];
      const float broad = scale * weights[at.edge] * broad_factors_[at.user];
      for (std::size_t edge = begin; edge < end; ++edge) {
        const float weight = weights[edge];
        if (weight < kMinWeight) continue;
        auto& sum = sums[items[edge]];
        *reached = items[edge];
        reached += std::bit_cast<std::uint32_t>(sum.usual) == 0 ? 1 : 0;
        sum = {sum.usual + usual * weight, sum.broad + broad * weight};
      }
    }
    return {scratch.reached.data(), reached};
  }

  ItemStats stats_of(std::size_t item, double affinity, double own_sum) const {
    double activity = 0;
    for (const Graph::UserEdge at : users_of(item)) activity += activities_[at.user];
    const double degree = std::max(graph_.item_degrees[item], 1.0F);
    return {
        .degree = graph_.item_degrees[item],
        .user_activity = static_cast<float>(activity / static_cast<double>(users_of(item).size())),
        .affinity = static_cast<float>(affinity),
        .self_norm = static_cast<float>(std::sqrt(own_sum)),
        .walk_scale = static_cast<float>(std::pow(affinity, 0.6) * std::pow(degree, -0.25)),
        .plain_scale = static_cast<float>(affinity * std::pow(degree, -0.45)),
        .bias = static_cast<float>(std::log(degree) / 10),
        .length = 0};
  }

  const Graph& graph_;
  std::vector<float> user_factors_;
  std::vector<float> broad_factors_;
  std::vector<float> item_factors_;
  std::vector<float> activities_;
};

}  // namespace

Neighbors find_neighbors(const Graph& graph) {
  const std::size_t items = graph.item_count();
  const NeighborFinder finder(graph);
  std::vector<std::size_t> starts = {0};
  for (std::size_t item = 0; item < items; ++item)
    starts.push_back(starts.back() + finder.max_neighbors(item));
  Neighbors result = {std::vector<std::int64_t>(items + 1), std::vector<Neighbor>(starts.back()),
                      std::vector<ItemStats>(items)};

  const std::size_t tasks = divide_up(items, kItemsPerTask);
  const int threads = threads_for(graph.items.size(), 4096);
  std::vector<NeighborFinder::Scratch> scratch(threads);
  parallel_for(tasks, threads, [&](std::size_t task, int worker) {
    for (auto item = task * kItemsPerTask; item < std::min(items, (task + 1) * kItemsPerTask);
         ++item) {
      const auto list =
          std::span(result.lists).subspan(starts[item], starts[item + 1] - starts[item]);
      result.offsets[item + 1] = static_cast<std::int64_t>(
          finder.find(static_cast<std::uint32_t>(item), list, result.stats[item], scratch[worker]));
    }
  });

  // Closes the gaps after the lists that did not fill their room.
  Neighbor* const lists = result.lists.data();
  for (std::size_t item = 0; item < items; ++item) {
    const std::int64_t start = result.offsets[item];
    const std::int64_t count = result.offsets[item + 1];
    if (std::cmp_not_equal(start, starts[item]))
      std::copy(lists + starts[item], lists + starts[item] + count, lists + start);
    result.offsets[item + 1] += start;
  }
  result.lists.resize(result.offsets.back());
  return result;
}

}  // namespace keyrow::retrieval
