// Gradients that come with their keys, and the threads that TensorFlow's ops use.
#include "keyrow/frontend/row_gradients.h"

#include <gtest/gtest.h>

#include <random>
#include <thread>
#include <vector>

#include "keyrow/frontend/shared_threads.h"
#include "keyrow/gradients.h"
#include "keyrow/optimizer.h"
#include "keyrow/runtime.h"

namespace keyrow {
namespace {

// Trains two tables, through plans or through row gradients. Returns the norms and then the rows.
std::vector<float> train_two_tables(bool by_rows) {
  constexpr std::size_t kIds = 6000;
  constexpr std::size_t kDim = 8;
  const std::vector tables = {Table({.dim = kDim, .padding_idx = 3}),
                              Table({.dim = kDim, .min_count = 2, .max_rows = 900})};
  Optimizer first({&tables[0], 1}, Adam{});
  Optimizer second({&tables[1], 1}, Adagrad{});
  std::mt19937 random(1);
  std::vector<float> result;
  for (int step = 0; step < 4; ++step) {
    std::vector<Key> keys(kIds);
    std::vector<float> values(kIds * kDim);
    for (Key& key : keys) key = static_cast<Key>(random() % 3000);
    for (float& value : values) value = static_cast<float>(random() % 9) - 4;
    const MatrixView<const float> gradient = {values.data(), kIds, kDim};
    if (by_rows) {
      const std::vector<RowGradient> gradients = {{tables[0], keys, gradient},
                                                  {tables[1], keys, gradient}};
      for (const auto& one : gradients) result.push_back(static_cast<float>(gradient_norm(one)));
      backward(gradients);
      Optimizer::step_together(std::vector{&first, &second});
      continue;
    }
    std::vector<float> output(values.size());
    for (const Table& table : tables) {
      const Feature feature = {table};
      const JaggedBatch batch = {
          .keys = keys, .bags = {}, .format = BagFormat::kUniform, .samples = kIds};
      backward(lookup({&feature, 1}, batch, {output.data(), kIds, kDim}), {gradient});
      result.push_back(static_cast<float>(gradient_norm({&table, 1}).value_or(-1)));
    }
    first.step();
    second.step();
  }
  for (const Table& table : tables) {
    const std::vector<Key> keys = table.keys();
    std::vector<float> rows(keys.size() * kDim);
    table.get(keys, {rows.data(), keys.size(), kDim});
    result.insert(result.end(), rows.begin(), rows.end());
  }
  return result;
}

TEST(Threads, RowGradientsOnSharedThreadsGiveTheBitsOfPlans) {
  const std::vector<float> expected = train_two_tables(false);
  std::vector<std::jthread> callers;
  for (const int threads : {1, 3, 4}) {
    callers.emplace_back([&expected, threads] {
      const SharedThreads helpers(threads);
      EXPECT_EQ(num_threads(), threads);
      EXPECT_EQ(train_two_tables(true), expected);
    });
  }
}

TEST(RowGradients, ARefusedCallLeavesNothingPending) {
  const Table table({.dim = 2});
  const std::vector<Key> keys = {1};
  const std::vector<float> values = {1, 2};
  const std::vector<RowGradient> gradients = {{table, keys, {values.data(), 1, 2}},
                                              {table, keys, {values.data(), 2, 1}}};
  EXPECT_THROW(backward(gradients), std::invalid_argument);
  EXPECT_FALSE(has_gradient(table));
  EXPECT_EQ(table.size(), 0U);

  Optimizer optimizer({&table, 1}, Sgd{});
  EXPECT_THROW(Optimizer::step_together(std::vector{&optimizer, &optimizer}),
               std::invalid_argument);
}

}  // namespace
}  // namespace keyrow
