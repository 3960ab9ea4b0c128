#include "retrieval/graph.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "base/parallel.h"
#include "base/random.h"
#include "retrieval/key_numbers.h"

namespace keyrow::retrieval {
namespace {

double median_above_zero(std::vector<float> strengths) {
  std::erase(strengths, 0.0F);
  if (strengths.empty()) return 1;
  const auto middle = strengths.begin() + (std::ssize(strengths) - 1) / 2;
  std::ranges::nth_element(strengths, middle);
  return *middle;
}

// Numbers the items. `graph.strengths` and `keys` are in the order of the interactions.
void number_items(Graph& graph, std::span<const Key> keys) {
  const auto [distinct, numbers] = number_keys(keys);
  std::vector<double> degrees(distinct.size());
  for (std::size_t edge = 0; edge < numbers.size(); ++edge)
    degrees[numbers[edge]] += damped(graph.strengths[edge], graph.median_strength);
  std::vector<std::uint32_t> order(distinct.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::uint32_t i) { return degrees[i]; });
  graph.items_by_key.resize(order.size());
  for (const std::uint32_t place : order) {
    graph.items_by_key[place] = static_cast<std::int32_t>(graph.item_keys.size());
    graph.item_keys.push_back(distinct[place]);
    graph.item_degrees.push_back(static_cast<float>(degrees[place]));
  }
  graph.items.reserve(numbers.size());
  for (const std::uint32_t place : numbers) graph.items.push_back(graph.items_by_key[place]);
}

void order_histories(Graph& graph, const Interactions& interactions) {
  parallel_ranges(graph.user_count(), 1024, [&](std::size_t begin, std::size_t end) {
    std::vector<std::tuple<double, std::uint64_t, std::int32_t, float>> edges;
    for (std::size_t user = begin; user < end; ++user) {
      const auto pairs = interactions.pairs(user);
      const bool is_long = pairs.size() > kMaxHistory;
      std::size_t edge = graph.user_offsets[user];
      edges.clear();
      for (const auto& [item, time, strength] : pairs) {
        const std::uint64_t draw = is_long ? derive(graph.user_keys[user], item) : 0;
        edges.emplace_back(-time, draw, graph.items[edge + edges.size()], strength);
      }
      std::ranges::sort(edges);
      double degree = 0;
      for (const auto& [age, draw, item, strength] : edges) {
        if (!graph.times.empty()) graph.times[edge] = -age;
        graph.items[edge] = item;
        graph.strengths[edge] = strength;
        degree += graph.weights[edge++] = damped(strength, graph.median_strength);
      }
      graph.user_degrees[user] = static_cast<float>(degree);
    }
  });
}

void list_users_of_items(Graph& graph) {
  std::vector<std::int64_t>& starts = graph.item_offsets;
  starts.assign(graph.item_count() + 2, 0);
  for (const std::int32_t item : graph.items) ++starts[item + 2];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  graph.users.resize(graph.items.size());
  for (std::uint32_t user = 0, edge = 0; user < graph.user_count(); ++user) {
    for (; edge < graph.user_offsets[user + 1]; ++edge)
      graph.users[starts[graph.items[edge] + 1]++] = {user, edge};
  }
  starts.pop_back();
}

}  // namespace

Graph::Graph(const Interactions& interactions)
    : user_keys(interactions.users().begin(), interactions.users().end()),
      user_degrees(user_keys.size()),
      user_offsets({0}),
      weights(interactions.size()),
      times(interactions.has_times() ? interactions.size() : 0) {
  std::vector<Key> keys;
  keys.reserve(interactions.size());
  strengths.reserve(interactions.size());
  for (std::size_t user = 0; user < user_count(); ++user) {
    for (const Interactions::Pair& pair : interactions.pairs(user)) {
      keys.push_back(pair.item);
      strengths.push_back(pair.strength);
    }
    user_offsets.push_back(std::ssize(keys));
  }
  median_strength = median_above_zero(strengths);
  number_items(*this, keys);
  order_histories(*this, interactions);
  list_users_of_items(*this);
}

std::vector<float> powers_of(std::span<const float> degrees, double exponent) {
  std::vector<float> powers;
  powers.reserve(degrees.size());
  for (const double degree : degrees)
    powers.push_back(static_cast<float>(std::pow(std::max(degree, 1.0), exponent)));
  return powers;
}

}  // namespace keyrow::retrieval
