// What only the harness can show: waits, stream order, exhausted memory and a second GPU.
#include "../harness/harness.h"

#include <cmath>
#include <numeric>

#include "gpu_support.h"
#include "keyrow/errors.h"
#include "keyrow/gradients.h"

namespace keyrow::test {
namespace {

using Harness = Gpu;

Keys keys_from(Key first, std::size_t count) {
  Keys keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

class MemoryLimit {
 public:
  explicit MemoryLimit(std::size_t more) {
    harness::limit_memory(0);  // This refusal empties the pool.
    EXPECT_THROW(Table({.dim = 1}, device()), std::bad_alloc);
    harness::limit_memory(harness::used_bytes() + more);
  }
  MemoryLimit(const MemoryLimit&) = delete;
  MemoryLimit& operator=(const MemoryLimit&) = delete;
  ~MemoryLimit() { harness::limit_memory(std::size_t{8} << 30); }
};

TEST_F(Harness, ASteadyStepNeverLetsTheGpuRunDryAndMemoryStaysLevel) {
  for (const TableOptions& options : {TableOptions{.dim = 8},
                                      {.dim = 8, .max_rows = 300, .ttl_steps = 9},
                                      {.dim = 8, .min_count = 2, .max_rows = 300}}) {
    const Table table(options, device());
    Optimizer optimizer({&table, 1}, AdamW{});
    std::vector<GpuRows> batches;
    for (Key b = 0; b < 20; ++b) batches.emplace_back(table, keys_from(100 * b, 200), 1);
    const auto train = [&](int epochs) {
      for (int i = 0; i < 20 * epochs; ++i) {
        batches[i % 20].backward(batches[i % 20].look_up());
        optimizer.step();
      }
    };
    train(3);
    const auto before = std::pair(harness::waits(), harness::used_bytes());
    train(10);
    EXPECT_EQ(std::pair(harness::waits(), harness::used_bytes()), before);
    EXPECT_EQ(table.size(), options.max_rows.value_or(2100));
  }
}

TEST_F(Harness, ALaterStepTellsOfSkippedUpdatesWithoutWaiting) {
  const Table table({.dim = 8}, device());
  Optimizer optimizer({&table, 1}, AdamW{});
  const GpuRows good(table, keys_from(0, 200), 1);
  const GpuRows bad(table, keys_from(0, 3), NAN);
  const auto step = [&](const GpuRows& batch) {
    batch.backward(batch.look_up());
    return optimizer.step().size();
  };
  for (int i = 0; i < 20; ++i) step(good);
  const std::uint64_t before = harness::waits();
  std::size_t reports = step(bad);
  for (int i = 0; i < 20; ++i) reports += step(good);
  EXPECT_EQ(harness::waits(), before);
  EXPECT_EQ(reports, 1);
  EXPECT_EQ(table.stats().skipped_updates, 3);
}

TEST_F(Harness, SkippedUpdatesAreToldOfWhenNoLookupInserts) {
  Table table({.dim = 1}, device());
  set_rows(table, {1}, {0});
  Optimizer optimizer({&table, 1}, Sgd{});
  std::size_t reports = 0;
  for (const float gradient : {NAN, 1.0F, 1.0F}) {
    Rows(table, {1}, LookupMode::kFind).backward(gradient);
    reports += optimizer.step().size();
  }
  EXPECT_EQ(reports, 1);
}

TEST_F(Harness, TheNormsOfManyTablesTakeNoMoreLaunchesOrWaitsThanOne) {
  const auto cost = [](std::size_t count) {
    std::vector<Table> tables;
    std::vector<GpuRows> batches;
    for (std::size_t t = 0; t < count; ++t) {
      const GpuRows& batch =
          batches.emplace_back(tables.emplace_back(table_of({.dim = 4})), keys_from(0, 225), 1);
      batch.backward(batch.look_up());
    }
    synchronize();
    const harness::Counts before = harness::counts();
    EXPECT_EQ(gradient_norms(tables), std::vector<std::optional<double>>(count, 30));
    return std::pair(harness::counts().launches - before.launches, harness::waits() - before.waits);
  };
  const auto one = cost(1);
  EXPECT_EQ(one.second, 1);
  EXPECT_EQ(cost(8), one);
}

TEST_F(Harness, TablesGrowWhileTheHostRunsAhead) {
  const Table table({.dim = 64, .init = Constant{0}}, device());
  Optimizer optimizer({&table, 1}, Sgd{.lr = 1});
  std::vector<GpuRows> batches;
  for (Key b = 0; b < 100; ++b) batches.emplace_back(table, keys_from(500 * b, 1000), -1);
  const std::size_t before = harness::used_bytes();
  for (const GpuRows& batch : batches) {
    batch.backward(batch.look_up());
    optimizer.step();
  }
  EXPECT_LT(harness::used_bytes() - before, 50'500 * 64 * 4 * 3 / 2);
  EXPECT_EQ(table.keys(), keys_from(0, 50'500));
  EXPECT_TRUE(rows_of(table, keys_from(500, 49'500)) == Floats(49'500 * 64, 2));
}

TEST_F(Harness, TheLastTableTakesTheScratchMemoryWithIt) {
  Table table({.dim = 64}, device());
  const Rows read(table, keys_from(0, 10'000), LookupMode::kFind);
  EXPECT_GT(harness::used_bytes(), 10'000 * 64 * 4);
  table.move_to({});
  EXPECT_LT(harness::used_bytes(), 100'000);
}

int stream_number = 0;

TEST_F(Harness, CallsOnDifferentStreamsKeepTheirOrder) {
  const Table table({.dim = 1, .init = Constant{0}}, device());
  Optimizer optimizer({&table, 1}, Sgd{.lr = 1});
  const GpuRows batch(table, {1, 2, 1}, -1);
  set_cuda_stream_source([](int /*index*/) { return harness::stream(stream_number); });
  for (int step = 0; step < 10; ++step) {
    stream_number = step % 4;
    const Plan plan = batch.look_up();
    stream_number = 3;
    batch.backward(plan);
    stream_number = step % 3;
    optimizer.step();
  }
  // The gradient's owner uses its memory again, on the stream that it came from.
  const gpu::DeviceScope scope(0);
  gpu::platform::clear(harness::stream(3), batch.gradient().data(), 3 * sizeof(float));
  gpu::platform::wait(harness::stream(3));
  stream_number = 1;
  EXPECT_EQ(rows_of(table, {1, 2}), (Floats{20, 10}));
}

TEST_F(Harness, ExhaustedMemoryLeavesTheTableUsable) {
  Table table({.dim = 256, .init = Constant{1}}, device());
  Optimizer optimizer({&table, 1}, Sgd{.lr = 1});
  const Keys known = keys_from(0, 2000);
  set_rows(table, known, Floats(2000 * 256, 5));
  Table outside({.dim = 256});
  set_rows(outside, known, Floats(2000 * 256, 6));
  const GpuRows old_keys(table, known, 1);
  const GpuRows new_keys(table, keys_from(1000, 4000), 1);
  const GpuRows few_new_keys(table, keys_from(100, 2000), 1);
  const std::uint64_t bytes = table.stats().bytes;
  {
    const MemoryLimit limit(1 << 20);
    EXPECT_EQ(message_of<OutOfMemory>([&] { new_keys.look_up(); }).substr(0, 34),
              "[allocate] the GPU has no room for");
    EXPECT_THROW(Optimizer({&table, 1}, AdamW{}), OutOfMemory);
    EXPECT_THROW(outside.move_to(device()), OutOfMemory);
    EXPECT_EQ(table.stats().bytes, bytes);
    old_keys.backward(old_keys.look_up());
    optimizer.step();
    few_new_keys.look_up();
  }
  EXPECT_EQ(table.keys(), keys_from(0, 2100));
  EXPECT_TRUE(rows_of(table, known) == Floats(2000 * 256, 4));
  EXPECT_TRUE(rows_of(outside, known) == Floats(2000 * 256, 6));
}

TEST_F(Harness, ARefusedStepChangesNoDevice) {
  const std::vector tables = {Table({.dim = 1, .init = Constant{0}}),
                              Table({.dim = 1, .init = Constant{0}}, device()),
                              Table({.dim = 1, .init = Constant{0}}, {DeviceType::kCuda, 1})};
  Optimizer optimizer(tables, Sgd{.lr = 1});
  Rows(tables[0], {7}).backward(1);
  Rows(tables[1], {7}).backward(1);
  Rows(tables[2], Keys(100'000, 7)).backward(1);
  {
    const MemoryLimit limit(1 << 20);
    EXPECT_THROW(optimizer.step(), OutOfMemory);
  }
  for (const Table& table : tables) EXPECT_EQ(rows_of(table, {7}), Floats{0});
  optimizer.step();
  EXPECT_EQ(rows_of(tables[1], {7}), Floats{-1});
  EXPECT_EQ(rows_of(tables[2], {7}), Floats{-100'000});
  const GpuArray keys(Keys{7});
  Floats row(1);
  EXPECT_EQ(message_of([&] {
              tables[2].get(keys.ints(), {row.data(), 1, 1});
            }),
            "[get] an array is on cuda:0, and the call is for cuda:1");
}

}  // namespace
}  // namespace keyrow::test
