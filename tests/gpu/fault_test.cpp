// Bad input in GPU memory is reported late, in the CPU's words, and changes no row.
#include "gpu_support.h"
#include "keyrow/frontend/gather.h"
#include "keyrow/snapshot.h"

namespace keyrow::test {
namespace {

using Faults = Gpu;

constexpr const char* kLate = " (in an earlier call on the GPU)";

TEST_F(Faults, RandomBagsAreRefusedExactlyWhenTheCpuRefusesThem) {
  const Keys odd = {-1, 7, 1LL << 31, 1LL << 32, (1LL << 32) + 1, INT64_MAX, INT64_MIN};
  Random random(1);
  const Keys keys = {1, 2, 3, 4, 5, 6};
  const GpuArray gpu_keys(keys);
  const GpuArray weights(Floats(6, 1));
  int refusals = 0;
  for (int round = 0; round < 300; ++round) {
    const auto format = static_cast<BagFormat>(round % 3);
    Keys bags = format == BagFormat::kLengths ? Keys{1, 2, 0, 3} : Keys{0, 1, 3, 3, 6};
    if (format == BagFormat::kStarts) bags.pop_back();
    for (std::size_t n = random() % 3; n > 0; --n) {
      bags[random() % bags.size()] =
          random() % 2 == 0 ? odd[random() % 7] : static_cast<Key>(random() % 7);
    }
    const std::array<std::size_t, 2> counts = {3, 3};
    JaggedBatch batch = {keys, bags, format, 2, 2, std::nullopt, counts};
    Floats output(2 * 7, 9);
    const std::string expected = message_of([&] {
      lookup(std::vector{Feature{Table({.dim = 7})}}, batch, {output.data(), 2, 7});
    });

    std::vector tables = {Table({.dim = 4, .padding_idx = 0}, device()),
                          Table({.dim = 3, .min_count = 2}, device())};
    set_rows(tables[0], {2}, {1, 2, 3, 4});
    Optimizer optimizer(tables, Sgd{.lr = 1, .weight_decay = 1});
    const GpuArray gpu_bags(bags);
    const GpuArray gpu_output(Floats(2 * 7, 9));
    batch.keys = gpu_keys.ints();
    batch.bags = gpu_bags.ints();
    if (round % 2 == 0) batch.weights = {weights.data(), 6};
    const Plan plan =
        lookup(std::vector<Feature>{{tables[0], 0, Pooling::kMean}, {tables[1], 1}}, batch,
               {gpu_output.data(), 2, 7}, static_cast<LookupMode>(round % 5 / 4));
    if (batch.weights) weight_gradient(plan, {gpu_output.data(), 2, 7}, {weights.data(), 6});
    backward(plan, {{gpu_output.data(), 2, 7}});
    optimizer.step();
    if (expected == "nothing was thrown") {
      ASSERT_NO_THROW(synchronize()) << round;
      continue;
    }
    ++refusals;
    ASSERT_EQ(message_of(synchronize), expected + kLate) << round;
    ASSERT_EQ(gpu_output.read(), Floats(2 * 7, 0));
    ASSERT_EQ(tables[0].keys(), Keys{2});
    ASSERT_EQ(rows_of(tables[0], {2}), (Floats{1, 2, 3, 4}));
    ASSERT_TRUE(take_snapshot(tables[1]).waiting.empty());
  }
  EXPECT_GT(refusals, 100);
  EXPECT_LT(refusals, 250);
}

TEST_F(Faults, ALaterLookupOrASnapshotReportsOnce) {
  const Table table({.dim = 1}, device());
  const GpuArray keys(Keys{1, 2});
  const GpuArray offsets(Keys{0, 3});
  const GpuArray output(Floats(1));
  const auto go_wrong = [&] {
    lookup(std::vector{Feature{table}}, {keys.ints(), offsets.ints(), BagFormat::kOffsets, 1, 1},
           {output.data(), 1, 1});
  };
  go_wrong();
  EXPECT_THROW(take_snapshot(table), std::invalid_argument);
  go_wrong();
  EXPECT_EQ(table.size(), 0);  // This waits.
  EXPECT_THROW(Rows(table, {8}), std::invalid_argument);
  const Rows fine(table, {9});
  EXPECT_EQ(table.keys(), Keys{9});
}

TEST_F(Faults, ABadIndexReadsZerosAndAddsNothing) {
  const GpuArray matrix(Floats{1, 2, 3});
  const GpuArray index(Keys{2, INT64_MIN, 0});
  const GpuArray output(Floats(3, 9));
  gather(device(), {reinterpret_cast<const char*>(matrix.data()), 3, 4}, index.ints(),
         {reinterpret_cast<char*>(output.data()), 3, 4});
  sum_by_index<float>(device(), {output.data(), 3, 1}, index.ints(), {matrix.data(), 3, 1});
  EXPECT_EQ(
      message_of<std::out_of_range>(synchronize),
      std::string("[gather] index -9223372036854775808, at flat position 1, is outside [0, 3)") +
          kLate);
  EXPECT_EQ(output.read(), (Floats{3, 0, 1}));
  EXPECT_EQ(matrix.read(), (Floats{1, 0, 3}));
}

TEST_F(Faults, DevicesDoNotMix) {
  const Table here({.name = "a", .dim = 1});
  Table there({.name = "b", .dim = 1}, device());
  const GpuArray keys(Keys{1});
  Floats output(2);
  EXPECT_EQ(message_of([&] {
              here.get(keys.ints(), {output.data(), 1, 1});
            }),
            "[get] table 'a' is on the CPU, and an array is on a GPU");
  EXPECT_EQ(message_of([&] {
              lookup(std::vector<Feature>{{here}, {there}},
                     {Keys{1}, {}, BagFormat::kUniform, 1, 1}, {output.data(), 1, 2});
            }),
            "[lookup] table 'a' is on cpu and 'b' on cuda:0; one lookup takes one device");
  const Rows read(there, {1});
  there.move_to({});
  EXPECT_EQ(message_of<std::logic_error>([&] { read.backward(1); }),
            "[backward] table 'b' has been moved or loaded since the lookup");
  EXPECT_THROW(there.move_to({DeviceType::kCuda, 63}), std::runtime_error);
  EXPECT_EQ(there.keys(), Keys{1});
}

}  // namespace
}  // namespace keyrow::test
