#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "keyrow/retrieval/graphrank.h"
#include "keyrow/runtime.h"
#include "retrieval/neighbors.h"
#include "retrieval/subspace.h"
#include "retrieval/top_items.h"

namespace keyrow::retrieval {
namespace {

struct PairLog {
  std::vector<Key> users;
  std::vector<Key> items;
  std::vector<float> weights;
  std::vector<double> times;

  // A user's items are mostly of its own group, among four.
  PairLog(unsigned seed, std::size_t rows, std::uint64_t user_count, std::uint64_t item_count) {
    std::mt19937_64 random(seed);
    for (std::size_t row = 0; row < rows; ++row) {
      const std::uint64_t user = random() % user_count;
      const std::uint64_t group = (random() % 8 != 0 ? user : random()) % 4;
      const std::uint64_t place = std::min(random() % item_count, random() % item_count) / 4;
      users.push_back(static_cast<Key>(user * 0x9e3779b97f4a7c15));
      items.push_back(static_cast<Key>(4 * place + group) - 5);
      weights.push_back(static_cast<float>(random() % 4));
      times.push_back(static_cast<double>(random() % 1000));
    }
  }

  Interactions part(std::size_t first, std::size_t count) const {
    return Interactions({{&users[first], count},
                         {&items[first], count},
                         {&weights[first], count},
                         {&times[first], count}});
  }
  Interactions all() const { return part(0, users.size()); }
};

GraphRank fitted(const Interactions& pairs, std::size_t dim = 6) {
  GraphRank model({.dim = dim});
  model.start(pairs);
  model.train_epoch();
  model.train_epoch();
  model.finish();
  return model;
}

TEST(Retrieval, KeepBestIsAStableSelection) {
  std::mt19937 random(0);
  for (int round = 0; round < 300; ++round) {
    std::vector<Scored> entries;
    const double spread = std::pow(10, round % 5 - 2);
    for (std::uint32_t item = random() % 400; item > 0; --item) {
      const auto score =
          static_cast<float>(std::lround(std::normal_distribution(3.0, spread)(random) * 50));
      entries.push_back(scored(score, item));
      ASSERT_EQ(score_of(entries.back()), score);
      ASSERT_EQ(item_of(entries.back()), item);
    }
    const std::size_t count = random() % 300;
    std::vector<Scored> expected = entries;
    std::erase_if(expected, [&](Scored entry) {
      const auto better = std::ranges::count_if(entries, [&](Scored other) {
        return std::pair(score_of(other), item_of(entry)) >
               std::pair(score_of(entry), item_of(other));
      });
      return std::cmp_greater_equal(better, count);
    });
    ASSERT_TRUE(std::ranges::equal(keep_best(entries, count), expected));
  }
}

TEST(Retrieval, InteractionsAddUpRepeats) {
  const PairLog log(1, 3000, 50, 60);
  std::map<std::pair<Key, Key>, std::pair<float, double>> expected;
  for (std::size_t row = 0; row < log.users.size(); ++row) {
    auto& [strength, time] = expected[{log.users[row], log.items[row]}];
    strength += log.weights[row];
    time = std::max(time, log.times[row]);
  }
  const Interactions pairs = log.all();
  decltype(expected) found;
  for (const Key user : pairs.users()) {
    for (const auto& pair : pairs.pairs_of(user))
      found[{user, pair.item}] = {pair.strength, pair.time};
  }
  EXPECT_EQ(found, expected);
  EXPECT_EQ(pairs.size(), expected.size());
  EXPECT_EQ(log.part(0, 70).merged(log.part(70, 2930)).checksum(), pairs.checksum());
  EXPECT_EQ(fitted(pairs).interactions().checksum(), pairs.checksum());

  const auto [kept, held] = pairs.split(0, nullptr, 7);
  EXPECT_EQ(held.users().size(), 7U);
  EXPECT_EQ(kept.merged(held).checksum(), pairs.checksum());
  EXPECT_EQ(pairs.split(0, &pairs).second.size(), 0U);
}

TEST(Retrieval, NeighborsAreThoseOfTheDenseProduct) {
  const Graph graph(PairLog(2, 6000, 150, 300).all());
  const std::size_t count = graph.item_count();
  std::vector<double> dense(count * count);
  for (std::size_t user = 0; user < graph.user_count(); ++user) {
    for (auto a = graph.user_offsets[user]; a < graph.user_offsets[user + 1]; ++a) {
      for (auto b = graph.user_offsets[user]; b < graph.user_offsets[user + 1]; ++b) {
        dense[graph.items[a] * count + graph.items[b]] +=
            (a != b ? graph.weights[a] * graph.weights[b] : 0) *
            std::pow(std::max(graph.user_degrees[user], 1.0F), -0.6) *
            std::pow(std::max(graph.item_degrees[graph.items[b]], 1.0F), -0.3);
      }
    }
  }
  const Neighbors found = find_neighbors(graph);
  for (std::size_t item = 0; item < count; ++item) {
    std::vector<double> best(dense.data() + item * count, dense.data() + (item + 1) * count);
    std::erase(best, 0);
    std::ranges::sort(best, std::greater());
    best.resize(std::min(best.size(), kMaxNeighbors));
    const double total = std::accumulate(best.begin(), best.end(), 0.0);
    ASSERT_EQ(found.offsets[item + 1] - found.offsets[item], std::ssize(best));
    ASSERT_NEAR(found.stats[item].affinity, total, 1e-4 * total);
    for (auto at = found.offsets[item]; at < found.offsets[item + 1]; ++at) {
      const double share = dense[item * count + found.lists[at].item] / total;
      ASSERT_NEAR(found.lists[at].share(), share, share / 200);
    }
  }
  EXPECT_EQ(found.offsets[1], static_cast<std::int64_t>(kMaxNeighbors));
}

TEST(Retrieval, VectorsFindTheGroups) {
  const Graph graph(PairLog(3, 8000, 300, 100).all());
  Table table({.dim = 4});
  for (int i = 0; i < 8; ++i) iterate_subspace(graph, table);
  const std::vector<float> units = unit_vectors(graph.item_keys, table).values;
  for (std::size_t a = 0; a < 60; ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      const float cosine =
          std::inner_product(&units[4 * a], &units[4 * a + 4], &units[4 * b], 0.0F);
      ASSERT_EQ(cosine > 0.7F, (graph.item_keys[a] - graph.item_keys[b]) % 4 == 0) << cosine;
    }
  }
}

TEST(Retrieval, AScanFindsTheLargestInnerProducts) {
  const Interactions pairs = PairLog(4, 1500, 37, 900).all();
  const Ranker ranker = fitted(pairs, 13).ranker();
  const auto vectors_of = [&](Side side) {
    std::vector<std::int32_t> numbers(ranker.count(side));
    std::iota(numbers.begin(), numbers.end(), 0);
    std::vector<float> rows(numbers.size() * 14);
    ranker.vectors(side, numbers, {rows.data(), numbers.size(), 14});
    return rows;
  };
  const std::vector<float> users = vectors_of(Side::kUser);
  const std::vector<float> items = vectors_of(Side::kItem);
  const Rankings lists =
      ranker.recommend(pairs.users(), {.k = 9, .include_seen = true, .method = Method::kVectors});
  for (std::size_t user = 0; user < pairs.users().size(); ++user) {
    std::vector<double> products;
    for (const float* item = items.data(); item < items.data() + items.size(); item += 14)
      products.push_back(std::inner_product(item, item + 14, &users[14 * user], 0.0));
    for (std::size_t at = 9 * user; at < 9 * user + 9; ++at)
      ASSERT_NEAR(lists.scores[at], products[lists.items[at]], 1e-5);
    std::ranges::sort(products, std::greater());
    ASSERT_NEAR(lists.scores[9 * user + 8], products[8], 1e-5);
  }
}

TEST(Retrieval, LongHistoriesGiveTheSameBitsOnAnyThreads) {
  const Interactions pairs =
      PairLog(5, 5000, 4, 4000).all().merged(PairLog(6, 9000, 2000, 4000).all());
  ASSERT_GT(pairs.pairs_of(0).size(), kMaxHistory);
  const int before = num_threads();
  std::vector<Rankings> results;
  for (const int threads : {1, 3}) {
    set_num_threads(threads);
    results.push_back(
        fitted(pairs).ranker().recommend(pairs.users().subspan(900, 200), {.k = 300}));
  }
  set_num_threads(before);
  EXPECT_EQ(results[0].items, results[1].items);
  EXPECT_EQ(results[0].scores, results[1].scores);
  EXPECT_GT(results[0].searches, 0U);
}

TEST(Retrieval, ForgedArraysAreRefusedOrReadWithinBounds) {
  const Interactions pairs = PairLog(7, 600, 30, 200).all();
  GraphRank model = fitted(pairs);
  const Tensors whole = model.state();
  std::mt19937 random(0);
  std::set<bool> outcomes;
  for (int round = 0; round < 400; ++round) {
    Tensors state = whole;
    Tensor& tensor = std::next(state.begin(), round % std::ssize(state))->second;
    std::vector<std::byte> bytes(tensor.bytes.begin(), tensor.bytes.end());
    for (int i = 0; i < 4; ++i)
      bytes[random() % bytes.size()] = std::byte(random() % 2 * 128 + 127);
    if (round % 7 == 0) bytes.resize(bytes.size() / 16 * 8);
    tensor = {tensor.dtype, tensor.shape, bytes};
    try {
      model.set_state(state);
      const Ranker ranker = model.ranker();
      const Rankings lists = ranker.recommend(pairs.users(), {.k = 170});
      ranker.texts(Side::kItem, lists.items);
      ranker.similar(ranker.keys(Side::kItem, std::span(lists.items).first(lists.offsets[1])));
      model.interactions();
      outcomes.insert(true);
    } catch (const std::invalid_argument&) {
      outcomes.insert(false);
    }
  }
  EXPECT_EQ(outcomes.size(), 2U);
}

}  // namespace
}  // namespace keyrow::retrieval
