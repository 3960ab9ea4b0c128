// The native parts of sharding, with all ranks in one process.
#include <numeric>

#include "backend/placement.h"
#include "keyrow/shard/bags.h"
#include "keyrow/shard/columns.h"
#include "keyrow/shard/placement.h"
#include "keyrow/shard/route.h"
#include "support.h"

namespace keyrow::test {
namespace {

constexpr int kRanks = 3;

struct RandomBags {
  RandomBags(Random& random, std::size_t input_count, std::size_t sample_count)
      : inputs(input_count), samples(sample_count), lengths(inputs * samples) {
    for (std::int32_t& length : lengths) length = static_cast<std::int32_t>(random() % 4);
    keys.resize(std::accumulate(lengths.begin(), lengths.end(), 0));
    for (Key& key : keys) key = static_cast<Key>(random() % (1 + random() % 400));
    weights = random_floats(random, keys.size());
  }

  JaggedBatch batch() const {
    return {keys, lengths, BagFormat::kLengths, inputs, samples, weights};
  }

  std::size_t inputs;
  std::size_t samples;
  std::vector<std::int32_t> lengths;
  Keys keys;
  Floats weights;
};

struct Holder {
  explicit Holder(const Placement& placement) {
    tables.push_back(
        table_of({.name = "a", .dim = 3, .padding_idx = 1, .min_count = 3, .ttl_steps = 2}));
    tables.push_back(
        table_of({.name = "b", .dim = 17, .max_rows = 5000, .eviction = Eviction::kLfu}));
    for (const Table& table : tables)
      shard::assign_shard(
          table, placement.rank, placement.ranks,
          placement.owner == Placement::kByKey ? std::nullopt : std::optional(placement.owner));
    features = {{tables[0], 0, Pooling::kMean}, {tables[1], 1}, {tables[0], 1}};
    optimizer.add_group(tables, Sgd{.lr = 0.01});
  }

  std::vector<Table> tables;
  std::vector<Feature> features;
  Optimizer optimizer;
};

// What an all-to-all gives rank `to`, if rank r has `sent[r]`, in messages of size(r, to).
template <class Sent, class Size>
auto received_by(int to, const Sent& sent, const Size& size) {
  std::vector<typename Sent::value_type::value_type> all;
  for (int from = 0; from < kRanks; ++from) {
    auto first = sent[from].end();
    for (int later = to; later < kRanks; ++later) first -= size(from, later);
    all.insert(all.end(), first, first + size(from, to));
  }
  return all;
}

void expect_near(const Floats& actual, const Floats& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) ASSERT_NEAR(actual[i], expected[i], 1e-5) << i;
}

// The same, without what a rank has for itself.
template <class Size>
auto remote(const Size& size) {
  return [size](int from, int to) { return from == to ? 0 : size(from, to); };
}

void step_together(Random& random, Holder& whole, std::vector<Holder>& parts) {
  std::vector<RandomBags> bags;
  std::vector<shard::Route> routes;
  std::vector<Keys> keys;
  for (const Holder& part : parts) {
    bags.emplace_back(random, 2, std::vector<std::size_t>{0, 5, 40, 3000}[random() % 4]);
    const auto sizes = routes.emplace_back(part.features, bags.back().batch(), true).sizes().words;
    routes.back().write_keys(keys.emplace_back(std::reduce(sizes.begin(), sizes.end())));
  }
  const auto words = [&](int from, int to) { return routes[from].sizes().words[to]; };
  const auto floats = [&](int from, int to) { return routes[from].sizes().floats[to]; };
  std::vector<shard::Service> services;
  std::vector<Floats> fetched;
  std::vector<Floats> served;
  for (int r = 0; r < kRanks; ++r) {
    Keys headers;
    std::size_t size = 0;
    for (int from = 0; from < kRanks; ++from) {
      const std::int64_t* header = routes[from].headers().data + 4 * r;
      headers.insert(headers.end(), header, header + 4);
      size += remote(floats)(from, r);
    }
    services.emplace_back(parts[r].features, true,
                          MatrixView<const Key>{headers.data(), kRanks, 4});
    fetched.emplace_back(routes[r].zeros() + floats(r, r));
    services[r].lookup(received_by(r, keys, words), std::span(fetched[r]).last(floats(r, r)),
                       served.emplace_back(size), LookupMode::kInsert);
  }
  std::vector<Floats> sums;
  for (int r = 0; r < kRanks; ++r) {
    Floats rows =
        received_by(r, served, remote([&](int from, int to) { return floats(to, from); }));
    rows.insert(rows.begin(), fetched[r].begin(), fetched[r].end());
    const std::size_t samples = bags[r].samples;
    Floats output(samples * 23);
    Floats expected(samples * 23);
    routes[r].pool(rows, std::vector{MatrixView<float>{output.data(), samples, 23}});
    const Plan plan = lookup(whole.features, bags[r].batch(), {expected.data(), samples, 23});
    expect_near(output, expected);

    const Floats values = random_floats(random, samples * 23);
    const MatrixView<const float> gradient = {values.data(), samples, 23};
    routes[r].sum({&gradient, 1}, sums.emplace_back(rows.size()));
    backward(plan, {.values = gradient, .scale = 0.5});
    output.resize(bags[r].keys.size());
    expected.resize(output.size());
    routes[r].weight_gradient(rows, gradient, output);
    weight_gradient(plan, gradient, expected);
    expect_near(output, expected);
  }
  const Keys given(kRanks, 1);
  for (int r = 0; r < kRanks; ++r) {
    const Floats others = received_by(r, sums, remote(floats));
    services[r].backward(
        {.values = {sums[r].data() + routes[r].zeros(), 1, floats(r, r)}, .scale = 0.5},
        {.values = {others.data(), 1, others.size()}, .scale = 0.5}, {given.data(), kRanks, 1});
    parts[r].optimizer.step();
  }
  whole.optimizer.step();
}

// The counts and ages of the rows, and then of the waiting keys, of this share.
Keys usage_of(const Table& table, const Placement& placement) {
  const TableSnapshot snapshot = take_snapshot(table);
  Keys usage;
  for (const auto list : {snapshot.usage, snapshot.waiting}) {
    for (const auto& [key, count, age] : list) {
      if (placement.holds(key)) usage.insert(usage.end(), {key, count, age});
    }
  }
  return usage;
}

TEST(Shard, RoutedStepsEqualThoseOfOneProcess) {
  for (const int owner : {Placement::kByKey, 1}) {
    Random random(3);
    Holder whole({});
    std::vector<Holder> parts;
    parts.reserve(kRanks);
    for (int r = 0; r < kRanks; ++r) parts.emplace_back(Placement{r, kRanks, owner});
    for (int step = 0; step < 12; ++step) {
      step_together(random, whole, parts);
      for (int t = 0; t < 2 * kRanks; ++t) {
        const Table& part = parts[t / 2].tables[t % 2];
        ASSERT_EQ(usage_of(part, {}), usage_of(whole.tables[t % 2], {t / 2, kRanks, owner}));
        expect_near(rows_of(part, part.keys()), rows_of(whole.tables[t % 2], part.keys()));
      }
    }
    EXPECT_GT(whole.tables[0].stats().evictions, 0);
  }
}

TEST(Shard, MessagesOfABatchJoinToThatBatch) {
  Random random(1);
  const RandomBags bags(random, 3, 7);
  const std::vector<shard::BagSlice> by_samples = {
      {{0, 1, 2}, 0, 3}, {{0, 1, 2}, 3, 3}, {{0, 1, 2}, 3, 7}};
  const std::vector<shard::BagSlice> by_inputs = {{{0}, 0, 7}, {{}, 0, 7}, {{1, 2}, 0, 7}};
  for (const shard::Join join : {shard::Join::kSamples, shard::Join::kInputs}) {
    const shard::Packer packer(device(), bags.batch(),
                               join == shard::Join::kSamples ? by_samples : by_inputs);
    std::size_t size = 0;
    for (const shard::MessageShape& shape : packer.shapes()) size += shape.words(true);
    Keys words(size);
    packer.write(words);
    Keys keys(bags.keys.size());
    std::vector<std::int32_t> lengths(21);
    Floats weights(keys.size());
    const auto counts = unpack(device(), words, packer.shapes(), join, {keys, lengths, weights});
    EXPECT_EQ(std::tie(keys, lengths, weights), std::tie(bags.keys, bags.lengths, bags.weights));
    ASSERT_EQ(counts.size(), 3);
    EXPECT_EQ(counts[1], std::reduce(lengths.begin() + 7, lengths.begin() + 14));
    EXPECT_THROW(unpack(device(), std::span(words).first(size - 1), packer.shapes(), join,
                        {keys, lengths, weights}),
                 std::invalid_argument);
  }
}

TEST(Shard, ATableHasFewKeysUpToItsLimit) {
  const Table shared = table_of({.name = "a", .dim = 1, .padding_idx = -1});
  const std::vector<Feature> features = {{shared, 0}, {table_of({.dim = 1}), 1}, {shared, 2}};
  constexpr std::size_t kSamples = 1200;
  for (const std::size_t extra : {0, 1}) {
    // Each table's last id is the one that may be too many. Padding does not count.
    Keys keys(3 * kSamples, -1);
    for (std::size_t i = 0; i < kSamples; ++i) {
      keys[i] = static_cast<Key>(i % 600) << 40;
      keys[kSamples + i] = static_cast<Key>(i % 300);
    }
    keys[(2 + extra) * kSamples - 1] = 12345;
    const bool first_is_few = extra == 0;
    EXPECT_EQ(shard::has_few_keys(features, {keys, {}, BagFormat::kUniform, 3, kSamples}, 4),
              (std::vector{first_is_few, !first_is_few, first_is_few}));
  }
}

TEST(Shard, ARouteRefusesCallsOutOfOrder) {
  const Feature feature = {table_of({.dim = 1})};
  Keys keys = {7};
  shard::Route route({&feature, 1}, {keys, {}, BagFormat::kUniform, 1, 1}, true);
  Floats rows(route.zeros() + 1);
  EXPECT_THROW(route.pool(rows, std::vector{MatrixView<float>{rows.data(), 1, 1}}),
               std::logic_error);
  EXPECT_THROW(route.write_keys({}), std::invalid_argument);
  route.write_keys(keys);
  EXPECT_THROW(route.write_keys(keys), std::logic_error);
}

TEST(Shard, BlocksJoinToColumnsAndSplitAgain) {
  const std::vector<shard::ColumnRun> runs = {{2, 1}, {0, 2}, {2, 1}};
  const Floats blocks = {1, 2, 3, 4, 5, 6, 7, 8};
  Floats output(8);
  shard::join_columns(runs, blocks, {output.data(), 2, 4});
  EXPECT_EQ(output, (Floats{5, 1, 2, 6, 7, 3, 4, 8}));
  Floats parted(8);
  shard::split_columns(runs, {output.data(), 2, 4}, parted);
  EXPECT_EQ(parted, blocks);
  EXPECT_THROW(shard::join_columns(runs, blocks, {output.data(), 1, 4}), std::invalid_argument);
  EXPECT_THROW(shard::split_columns(runs, {output.data(), 4, 2}, parted), std::invalid_argument);
}

}  // namespace
}  // namespace keyrow::test
