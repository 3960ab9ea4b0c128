// A GPU, given arrays in its own memory, against the CPU.
#include <algorithm>
#include <cmath>

#include "gpu_support.h"
#include "keyrow/frontend/gather.h"
#include "keyrow/gradients.h"
#include "keyrow/snapshot.h"

namespace keyrow::test {
namespace {

using Twins = Gpu;

struct Side {
  Side(Device device, std::int64_t dim, RowType dtype, const UpdateRule& rule)
      : tables({Table({.name = "a", .dim = dim, .dtype = dtype, .padding_idx = 3}, device),
                Table({.name = "b",
                       .dim = 8,
                       .min_count = 2,
                       .max_rows = 40,
                       .eviction = Eviction::kLfu},
                      device),
                Table({.name = "c", .dim = dim, .dtype = dtype, .init = Normal{}, .ttl_steps = 2},
                      device)}),
        features({{tables[0], 0, Pooling::kMean}, {tables[1], 1}, {tables[2], 2}, {tables[0], 2}}),
        optimizer(tables, rule) {}

  std::vector<Table> tables;
  std::vector<Feature> features;
  Optimizer optimizer;
};

// No key occurs often enough to be summed in pieces, so both take the same sums in the same order.
void train_both(Side& cpu, Side& gpu, Random& random) {
  const std::size_t samples = 1 + random() % 40;
  const auto format = static_cast<BagFormat>(random() % 4);
  std::vector<std::int32_t> bags = {0};
  std::vector<std::size_t> counts(3);
  const std::size_t uniform = random() % 3;
  for (std::size_t b = 0; b < 3 * samples; ++b) {
    const std::size_t length = format == BagFormat::kUniform ? uniform
                               : b < samples                 ? 1
                                                             : random() % 7;
    counts[b / samples] += length;
    bags.push_back(static_cast<int>(length) + (format == BagFormat::kLengths ? 0 : bags.back()));
  }
  if (format == BagFormat::kLengths) bags.erase(bags.begin());
  if (format == BagFormat::kStarts) bags.pop_back();
  Keys keys(counts[0] + counts[1] + counts[2]);
  for (Key& key : keys) key = static_cast<Key>(random() % 150) - 20;
  const Floats weights = random_floats(random, keys.size());
  const GpuArray gpu_keys(keys);
  const GpuArray gpu_bags(bags);
  const GpuArray gpu_weights(weights);
  JaggedBatch batch = {keys, bags, format, 3, samples};
  JaggedBatch gpu_batch = {gpu_keys.ints(), gpu_bags.ints(), format, 3, samples};
  if (random() % 2 == 0) gpu_batch.ids_per_input = counts;
  if (random() % 3 == 0) {
    batch.weights = weights;
    gpu_batch.weights = {gpu_weights.data(), keys.size()};
  }

  const std::size_t width = 3 * cpu.tables[0].dim() + 8;
  const std::size_t stride = width + random() % 2 * (random() % 5);
  const auto mode = static_cast<LookupMode>(random() % 2 * (random() % 3));
  Floats output(samples * stride, 7);
  const GpuArray gpu_output(output, random() % 3 / 2);
  const Plan plan = lookup(cpu.features, batch, {output.data(), samples, width, stride}, mode);
  const Plan gpu_plan =
      lookup(gpu.features, gpu_batch, {gpu_output.data(), samples, width, stride}, mode);
  ASSERT_EQ(gpu_output.read(), output);

  const Floats gradient = random_floats(random, samples * stride);
  const GpuArray gpu_gradient(gradient, random() % 3 / 2);
  const MatrixView<const float> view = {gradient.data(), samples, width,
                                        random() % 5 == 0 ? 0 : stride};
  const MatrixView<const float> gpu_view = {gpu_gradient.data(), samples, width, view.stride};
  if (batch.weights) {
    Floats expected(keys.size());
    weight_gradient(plan, view, expected);
    weight_gradient(gpu_plan, gpu_view, {gpu_weights.data(), keys.size()});
    const Floats actual = gpu_weights.read();
    for (std::size_t i = 0; i < keys.size(); ++i) ASSERT_NEAR(actual[i], expected[i], 1e-4);
  }
  backward(plan, {view});
  backward(gpu_plan, {gpu_view, random() % 2 == 0 ? gpu_gradient.owner() : nullptr});
}

TEST_F(Twins, TrainToTheSameBits) {
  const std::vector<UpdateRule> rules = {
      Sgd{.lr = 0.1, .weight_decay = 0.1}, Adagrad{.initial_accumulator_value = 0.5},
      AdamW{.amsgrad = true}, Adam{.maximize = true}, Ftrl{.l1 = 0.1}};
  std::uint64_t seed = 0;
  for (const UpdateRule& rule : rules) {
    for (const std::int64_t dim : {1, 6, 16, 140}) {
      Random random(++seed);
      const auto dtype = static_cast<RowType>(seed % 3);
      Side cpu({}, dim, dtype, rule);
      Side gpu(device(), dim, dtype, rule);
      for (int step = 0; step < 12; ++step) {
        for (std::size_t pass = 1 + random() % 2; pass > 0; --pass) train_both(cpu, gpu, random);
        const double norm = gradient_norm(cpu.tables).value();
        ASSERT_NEAR(gradient_norm(gpu.tables).value(), norm, 1e-12 * norm);
        cpu.optimizer.step();
        gpu.optimizer.step();
        if (step == 5) {  // There and back again.
          for (Table& table : gpu.tables) table.move_to({});
          for (Table& table : gpu.tables) table.move_to(device());
        }
        for (std::size_t t = 0; t < 3; ++t) {
          ASSERT_EQ(contents_of(gpu.optimizer, gpu.tables[t]),
                    contents_of(cpu.optimizer, cpu.tables[t]))
              << "seed " << seed << ", step " << step << ", table " << t;
        }
      }
    }
  }
}

// The tables are many times the batch, so victims come from shortlists and from a calendar. Large
// batches, erasing and loading come in between.
TEST_F(Twins, LargeTablesEvictTheSameKeys) {
  const std::vector<TableOptions> cases = {
      {.dim = 1, .max_rows = 5000},
      {.dim = 1, .max_rows = 5000, .eviction = Eviction::kLfu},
      {.dim = 1, .ttl_steps = 90},
      {.dim = 1, .max_rows = 700, .eviction = Eviction::kLfu, .ttl_steps = 150},
      {.dim = 1, .min_count = 2, .max_rows = 600, .ttl_steps = 200}};
  for (std::size_t c = 0; c < cases.size(); ++c) {
    Random random(c);
    std::vector tables = {Table(cases[c]), Table(cases[c], device())};
    Optimizer optimizer(tables, Sgd{.lr = 1});
    for (int step = 0; step < 420; ++step) {
      const std::size_t size = step < 12 ? 600 : step % 130 == 0 ? 300 : random() % 12;
      Keys keys(size + 1);
      for (Key& key : keys) key = static_cast<Key>(random() % (random() % 3 != 0 ? 12'000 : 900));
      // The next victims of an LRU table, which must now stay.
      if (step % 50 > 40 && c == 0) {
        const TableSnapshot snapshot = take_snapshot(tables[0]);
        keys.push_back(std::ranges::max(snapshot.usage, {}, &KeyUsage::age).key);
      }
      for (Table& table : tables) {
        if (step == 333) restore(table, take_snapshot(table));
        if (step % 97 == 96) table.erase(keys);
        if (step % 7 == 3) const Rows unused(table, {-step});
        Rows(table, keys).backward(1);
      }
      optimizer.step();
      if (step % 10 != 9) continue;
      ASSERT_EQ(tables[1].keys(), tables[0].keys()) << "case " << c << ", step " << step;
    }
    ASSERT_EQ(contents_of(optimizer, tables[1]), contents_of(optimizer, tables[0]));
    EXPECT_GT(tables[0].stats().evictions, 300U);
  }
}

// The order of a sum must not depend on which rows the keys happen to have.
TEST_F(Twins, HotKeysSumAlikeWhateverTheirRows) {
  Random random(1);
  Keys keys(40'000);
  for (Key& key : keys) key = static_cast<Key>(random() % (1 + random() % (1 + random() % 300)));
  const Floats gradient = random_floats(random, keys.size() * 12);
  const auto train = [&](Device where, const Keys& first) {
    const Table table({.dim = 12}, where);
    Optimizer optimizer({&table, 1}, RowwiseAdagrad{.lr = 1});
    for (const Key key : first) const Rows made(table, {key});
    Rows(table, keys).backward(gradient);
    const auto norm = static_cast<float>(gradient_norm({&table, 1}).value());
    optimizer.step();
    Floats rows = rows_of(table, keys);
    rows.push_back(norm / 1000);
    return rows;
  };
  const Floats rows = train(device(), {});
  EXPECT_TRUE(train(device(), {99, -5, 1, 7, 0}) == rows);
  const Floats expected = train({}, {});
  for (std::size_t i = 0; i < rows.size(); ++i) ASSERT_NEAR(rows[i], expected[i], 2e-5);
}

TEST_F(Twins, TheNormShowsInfinitiesAndNans) {
  for (const float bad : {INFINITY, NAN}) {
    const Table table({.dim = 3}, device());
    Rows(table, {1, 2}).backward({1, 2, 3, 4, bad, 6});
    EXPECT_EQ(std::fpclassify(gradient_norm({&table, 1}).value()), std::fpclassify(bad));
  }
}

TEST_F(Twins, SetFindsABadValueInGpuMemory) {
  Table table({.dim = 2}, device());
  const GpuArray<Key> keys({7, 8, 9});
  const GpuArray<float> values({1, 2, NAN, 3, INFINITY, NAN, NAN, 4, NAN});  // With gaps.
  const std::string message = message_of([&] { table.set(keys.ints(), {values.data(), 3, 2, 3}); });
  EXPECT_TRUE(message.starts_with("[set] column 1 of key 8 is inf")) << message;
  EXPECT_EQ(table.size(), 0);
}

TEST_F(Twins, OneOptimizerStepsTablesOnBothDevices) {
  const std::vector tables = {Table({.dim = 1, .init = Constant{0}}),
                              Table({.dim = 1, .init = Constant{0}}, device())};
  Optimizer optimizer(tables, Sgd{.lr = 1});
  Rows(tables[0], {5}).backward(3);
  Rows(tables[1], {5}).backward(4);
  EXPECT_EQ(gradient_norm(tables), 5);
  optimizer.step();
  EXPECT_EQ(rows_of(tables[0], {5}), Floats{-3});
  EXPECT_EQ(rows_of(tables[1], {5}), Floats{-4});
}

TEST_F(Twins, GatherAndItsGradientInGpuMemory) {
  Random random(2);
  for (const std::size_t columns : {1, 3, 4, 64, 1100}) {
    for (const std::size_t skew : {0, 1}) {
      std::vector<double> matrix(9 * columns);
      for (double& value : matrix) value = static_cast<double>(random() % 1000) + 0x1p-30;
      Keys index(601);
      std::vector<double> rows;
      std::vector<double> sums(matrix.size());
      for (Key& row : index) {
        row = static_cast<Key>(random() % (1 + random() % 8));
        rows.insert(rows.end(), &matrix[row * columns], &matrix[row * columns] + columns);
        for (std::size_t c = row * columns; c < (row + 1) * columns; ++c) sums[c] += matrix[c];
      }
      const GpuArray gpu_matrix(matrix, skew);
      const GpuArray gpu_index(index);
      const GpuArray gpu_rows(std::vector<double>(rows.size()));
      gather(device(), {reinterpret_cast<const char*>(gpu_matrix.data()), 9, 8 * columns},
             gpu_index.ints(), {reinterpret_cast<char*>(gpu_rows.data()), 601, 8 * columns});
      sum_by_index<double>(device(), {gpu_rows.data(), 601, columns}, gpu_index.ints(),
                           {gpu_matrix.data(), 9, columns});
      EXPECT_TRUE(gpu_rows.read() == rows) << columns;
      EXPECT_TRUE(gpu_matrix.read() == sums) << columns;
    }
  }
}

}  // namespace
}  // namespace keyrow::test
