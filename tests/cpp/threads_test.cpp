#include <atomic>
#include <map>
#include <thread>

#include "base/buffer.h"
#include "base/parallel.h"
#include "keyrow/gradients.h"
#include "keyrow/snapshot.h"
#include "support.h"

namespace keyrow::test {
namespace {

Keys skewed_keys(Random& random, std::size_t count) {
  Keys keys(count);
  for (Key& key : keys) key = static_cast<Key>(random() % (1 + random() % (1 + random() % 50'000)));
  return keys;
}

TEST(Threads, NeverShareASmallBlock) {
  std::atomic<int> faults = 0;
  const auto borrow = [&](char mark) {
    Random random(mark);
    std::array<Buffer<char>, 12> held;
    std::array<std::size_t, 12> sizes = {};
    for (int turn = 0; turn < 2000; ++turn) {
      const std::size_t i = random() % held.size();
      faults += std::count(held[i].data(), held[i].data() + sizes[i], mark) ==
                        static_cast<std::ptrdiff_t>(sizes[i])
                    ? 0
                    : 1;
      sizes[i] = (std::size_t{1} << random() % 14) - 1 + random() % 3;
      held[i] = Buffer<char>(sizes[i]);
      faults += reinterpret_cast<std::uintptr_t>(held[i].data()) % 64 == 0 ? 0 : 1;
      std::fill_n(held[i].data(), sizes[i], mark);
      if (turn % 500 == 0) empty_pool();
    }
  };
  std::thread other(borrow, 'a');
  borrow('b');
  other.join();
  EXPECT_EQ(faults, 0);
}

// Batches large enough that every stage splits its work, also within one table.
Floats train(int threads, const UpdateRule& rule, RowType dtype) {
  const ThreadCount count(threads);
  Random random(3);
  const std::vector tables = {
      table_of({.name = "a", .dim = 16, .dtype = dtype, .ttl_steps = 1}),
      table_of({.name = "b", .dim = 19, .dtype = dtype, .min_count = 2, .max_rows = 500})};
  const std::vector<Feature> features = {
      {tables[0], 0}, {tables[1], 1}, {tables[0], 1, Pooling::kMean}};
  Optimizer optimizer(tables, rule);
  constexpr std::size_t kSamples = 3000;
  Floats results;
  for (int step = 0; step < 3; ++step) {
    std::vector<std::int32_t> lengths(2 * kSamples, 1);
    std::size_t ids = kSamples;
    for (std::size_t b = 0; b < kSamples; ++b) ids += lengths[b] = static_cast<int>(random() % 9);
    const Keys keys = skewed_keys(random, ids);
    const Floats weights = random_floats(random, ids);
    JaggedBatch batch = {keys, lengths, BagFormat::kLengths, 2, kSamples};
    if (step == 1) batch.weights = weights;
    Floats output(kSamples * 51);
    const Plan plan = lookup(features, batch, {output.data(), kSamples, 51});
    const Floats gradient = random_floats(random, output.size());
    if (step == 1) {
      results.resize(ids);
      weight_gradient(plan, {gradient.data(), kSamples, 51}, results);
    }
    backward(plan, {{gradient.data(), kSamples, 51}});
    scale_gradients(tables, 100 / gradient_norm(tables).value());
    optimizer.step();
    results.insert(results.end(), output.begin(), output.end());
  }
  for (const Table& table : tables) {
    const Floats rows = rows_of(table, table.keys());
    results.insert(results.end(), rows.begin(), rows.end());
  }
  return results;
}

TEST(Threads, TheBitsDoNotDependOnTheirNumber) {
  for (const auto& [rule, dtype] : {std::pair<UpdateRule, RowType>{AdamW{}, RowType::kFloat32},
                                    {RowwiseAdagrad{}, RowType::kBFloat16}}) {
    const Floats alone = train(1, rule, dtype);
    for (const int threads : {2, 3, 7})
      EXPECT_TRUE(train(threads, rule, dtype) == alone) << threads;
  }
}

// Small integers add up exactly, so a lost, doubled or misplaced gradient shows. The output is
// large and aligned enough to be streamed.
TEST(Threads, ALargeStepGivesEachKeyItsExactSum) {
  const ThreadCount count(3);
  Random random(4);
  const Table table = table_of({.dim = 16, .init = Constant{0}});
  Optimizer optimizer({&table, 1}, Sgd{.lr = 1});
  const Keys keys = skewed_keys(random, 70'001);
  Floats gradient(keys.size() * 16);
  std::map<Key, std::array<float, 16>> expected;
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    expected[keys[i / 16]][i % 16] -= gradient[i] = static_cast<float>(random() % 9);
  }
  Rows(table, keys).backward(gradient);
  optimizer.step();
  struct alignas(64) Line {
    std::array<float, 16> values;
  };
  std::vector<Line> output(keys.size());
  const MatrixView<float> view = {output[0].values.data(), keys.size(), 16};
  lookup_sequences(std::vector{Feature{table}}, {keys, {}, BagFormat::kUniform, 1, 1}, {&view, 1});
  for (std::size_t i = 0; i < keys.size(); ++i) ASSERT_EQ(output[i].values, expected[keys[i]]);
}

// Each step moves all of the watched rows by 1, so a reader must always see them equal.
TEST(Threads, ConcurrentCallsSeeWholeSteps) {
  Table table = table_of({.dim = 8, .init = Constant{0}, .ttl_steps = 3});
  Optimizer optimizer({&table, 1}, Sgd{.lr = 1});
  Keys watched(2000);
  for (std::size_t i = 0; i < watched.size(); ++i) watched[i] = -1 - static_cast<Key>(i);
  constexpr int kSteps = 100;
  std::atomic<bool> done = false;
  const auto read = [&] {
    while (!done) {
      const Floats rows = Rows(table, watched, LookupMode::kFind).values;
      ASSERT_EQ(std::count(rows.begin(), rows.end(), rows[0]), rows.size());
    }
  };
  const auto churn = [&] {
    for (Random random(5); !done;) {
      const Rows inserted(table, skewed_keys(random, 2000));
      table.erase(skewed_keys(random, 500));
      ASSERT_EQ(take_optimizer_snapshot(table, optimizer).keys.size(), 0);
      const TableSnapshot snapshot = take_snapshot(table);
      ASSERT_EQ(snapshot.usage.size(), snapshot.keys.size());
      ASSERT_GE(gradient_norm({&table, 1}).value_or(0), 0);
    }
  };
  std::array others = {std::thread(read), std::thread(read), std::thread(churn)};
  for (int step = 0; step < kSteps; ++step) {
    Rows(table, watched).backward(-1);
    optimizer.step();
  }
  done = true;
  for (std::thread& other : others) other.join();
  EXPECT_EQ(rows_of(table, watched), Floats(watched.size() * 8, kSteps));
}

// Two threads take the same tables in opposite orders, and both step.
TEST(Threads, TrainersThatShareTablesLoseNoGradient) {
  const std::vector tables = {table_of({.dim = 1, .init = Constant{0}}),
                              table_of({.dim = 1, .init = Constant{0}})};
  Optimizer optimizer(tables, Sgd{.lr = 1});
  const auto train_on = [&](std::size_t first) {
    const std::vector<Feature> features = {{tables[first]}, {tables[1 - first]}};
    const Floats gradient = {-1, -1};
    for (int step = 0; step < 500; ++step) {
      Floats output(2);
      const Keys keys = {7};
      backward(lookup(features, {keys, {}, BagFormat::kUniform, 1, 1}, {output.data(), 1, 2}),
               {{gradient.data(), 1, 2}});
      optimizer.set_rule(0, Sgd{.lr = 1});
      optimizer.step();
    }
  };
  std::thread other(train_on, 1);
  train_on(0);
  other.join();
  for (const Table& table : tables) EXPECT_EQ(rows_of(table, {7}), Floats{1000});
}

TEST(Threads, EachTaskRunsOnce) {
  for (const int threads : {2, 5, 40}) {
    const ThreadCount count(threads);
    for (const Scheduling scheduling : {Scheduling::kInOrder, Scheduling::kWorkStealing}) {
      for (const std::size_t tasks : {2, 7, 1000}) {
        std::vector<int> runs(tasks);
        parallel_for(tasks, threads, scheduling,
                     [&](std::size_t task, int /*worker*/) { ++runs[task]; });
        EXPECT_EQ(runs, std::vector<int>(tasks, 1));
      }
    }
  }
}

TEST(Threads, TheFirstTasksExceptionReachesTheCaller) {
  const ThreadCount count(4);
  const auto run = [] {
    parallel_for(100, 4, [](std::size_t task, int /*worker*/) {
      if (task % 10 == 7) throw std::invalid_argument(std::to_string(task));
    });
  };
  EXPECT_EQ(message_of(run), "7");
}

}  // namespace
}  // namespace keyrow::test
