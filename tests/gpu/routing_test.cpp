// Routing on a GPU, with all arrays there, against the CPU's.
#include <numeric>

#include "gpu_support.h"
#include "keyrow/shard/bags.h"
#include "keyrow/shard/placement.h"
#include "keyrow/shard/route.h"

namespace keyrow::test {
namespace {

using Routing = Gpu;

// Three inputs. Weights and gradients are small whole numbers, so that sums are exact in any order.
struct RoutedBatch {
  RoutedBatch(Random& random, std::size_t sample_count) : samples(sample_count) {
    for (std::size_t bag = 0; bag < 3 * samples; ++bag) {
      lengths.push_back(bag < samples ? 1 : static_cast<std::int32_t>(random() % 7));
      counts[bag / samples] += lengths.back();
    }
    for (std::size_t i = 0; i < counts[0] + counts[1] + counts[2]; ++i)
      keys.push_back(static_cast<Key>(random() % (1 + random() % 300) - 2) * (Key{1} << 40));
    weights = whole_numbers(random, keys.size());
  }

  static Floats whole_numbers(Random& random, std::size_t count) {
    Floats values(count);
    for (float& value : values) value = static_cast<float>(random() % 9) - 4;
    return values;
  }

  std::size_t samples;
  std::vector<std::int32_t> lengths;
  std::vector<std::size_t> counts = {0, 0, 0};
  Keys keys;
  Floats weights;
};

struct BatchOnBoth {
  explicit BatchOnBoth(const RoutedBatch& given)
      : keys(given.keys),
        lengths(given.lengths),
        weights(given.weights),
        cpu{given.keys, given.lengths, BagFormat::kLengths, 3, given.samples, given.weights},
        gpu{keys.ints(), lengths.ints(), BagFormat::kLengths,
            3,           given.samples,  std::span(weights.data(), weights.size()),
            given.counts} {}

  GpuArray<Key> keys;
  GpuArray<std::int32_t> lengths;
  GpuArray<float> weights;
  JaggedBatch cpu;
  JaggedBatch gpu;
};

std::vector<Feature> sharded_features(Device place) {
  const Table counted({.name = "a", .dim = 8, .padding_idx = 0, .min_count = 2}, place);
  const Table odd({.name = "b", .dim = 5}, place);
  const Table whole({.name = "c", .dim = 132, .ttl_steps = 3}, place);
  shard::assign_shard(counted, 2, 5);
  shard::assign_shard(odd, 2, 5);
  shard::assign_shard(whole, 2, 5, 4);
  return {{counted, 2}, {whole, 1}, {odd, 1, Pooling::kMean}, {counted, 0, Pooling::kMean}};
}

void expect_close(const Floats& actual, const Floats& expected, std::size_t first) {
  for (std::size_t i = first; i < expected.size(); ++i) ASSERT_NEAR(actual[i], expected[i], 1e-3);
}

void compare_routes(Random& random, const RoutedBatch& given, bool pooled) {
  const BatchOnBoth batch(given);
  const std::vector<Feature> features = sharded_features({});
  shard::Route expected(features, batch.cpu, pooled);
  shard::Route route(sharded_features(device()), batch.gpu, pooled);
  const auto headers_of = [](const shard::Route& either) {
    const auto headers = either.headers();
    return Keys(headers.data, headers.data + headers.rows * headers.columns);
  };
  ASSERT_EQ(headers_of(route), headers_of(expected));
  const shard::MessageSizes sizes = expected.sizes();
  Keys words(std::reduce(sizes.words.begin(), sizes.words.end()));
  const GpuArray<Key> gpu_words(words);
  expected.write_keys(words);
  route.write_keys({gpu_words.data(), words.size()});
  ASSERT_EQ(gpu_words.read(), words);

  Floats rows = RoutedBatch::whole_numbers(
      random, std::reduce(sizes.floats.begin(), sizes.floats.end(), expected.zeros()));
  std::fill_n(rows.begin(), expected.zeros(), 0);
  const GpuArray<float> gpu_rows(rows);
  std::vector<Floats> values;
  std::vector<GpuArray<float>> gpu_values;
  std::vector<MatrixView<float>> outputs;
  std::vector<MatrixView<float>> gpu_outputs;
  for (std::size_t o = 0; o < (pooled ? 1 : features.size()); ++o) {
    const std::size_t height = pooled ? given.samples : given.counts[features[o].input];
    const std::size_t width = pooled ? 153 : features[o].table.dim();
    const std::size_t stride = pooled ? 156 : width;
    outputs.push_back({values.emplace_back(height * stride).data(), height, width, stride});
    gpu_outputs.push_back({gpu_values.emplace_back(values[o]).data(), height, width, stride});
  }
  expected.pool(rows, outputs);
  route.pool({gpu_rows.data(), rows.size()}, gpu_outputs);
  std::vector<MatrixView<const float>> gradients;
  std::vector<MatrixView<const float>> gpu_gradients;
  for (std::size_t o = 0; o < outputs.size(); ++o) {
    ASSERT_EQ(gpu_values[o].read(), values[o]);
    const Floats gradient = RoutedBatch::whole_numbers(random, values[o].size());
    std::ranges::copy(gradient, values[o].begin());
    gpu_values[o] = GpuArray<float>(gradient);
    const auto [data, height, width, stride] = outputs[o];
    const bool is_absent = o == 2;
    gradients.push_back({is_absent ? nullptr : data, height, width, stride});
    gpu_gradients.push_back({is_absent ? nullptr : gpu_values[o].data(), height, width, stride});
  }
  Floats sums(rows.size());
  const GpuArray<float> gpu_sums(rows);
  expected.sum(gradients, sums);
  route.sum(gpu_gradients, {gpu_sums.data(), sums.size()});
  expect_close(gpu_sums.read(), sums, expected.zeros());
  if (!pooled) return;
  Floats result(given.weights.size());
  const GpuArray<float> gpu_result(given.weights);
  expected.weight_gradient(rows, gradients[0], result);
  route.weight_gradient({gpu_rows.data(), rows.size()}, gpu_gradients[0],
                        {gpu_result.data(), result.size()});
  expect_close(gpu_result.read(), result, 0);
}

TEST_F(Routing, GivesTheCpusMessagesOutputsAndSums) {
  Random random(5);
  for (const std::size_t samples : {0, 1, 9, 1500}) {
    const RoutedBatch batch(random, samples);
    compare_routes(random, batch, /*pooled=*/true);
    compare_routes(random, batch, /*pooled=*/false);
  }
}

TEST_F(Routing, PacksTheCpusMessages) {
  Random random(6);
  for (const std::size_t samples : {0, 3, 700}) {
    const RoutedBatch given(random, samples);
    const BatchOnBoth batch(given);
    const std::vector<shard::BagSlice> slices = {
        {{2, 0, 2}, samples / 3, samples}, {{}, 0, samples}, {{1}, 0, samples / 2}};
    const shard::Packer expected({}, batch.cpu, slices);
    const shard::Packer packer(device(), batch.gpu, slices);
    std::size_t size = 0;
    for (std::size_t s = 0; s < slices.size(); ++s) {
      ASSERT_EQ(packer.shapes()[s].ids, expected.shapes()[s].ids);
      size += expected.shapes()[s].words(true);
    }
    Keys words(size, -1);
    const GpuArray<Key> gpu_words(words);
    expected.write(words);
    packer.write({gpu_words.data(), size});
    EXPECT_EQ(gpu_words.read(), words);
  }
}

TEST_F(Routing, RefusesBadBagsBeforeAnythingIsSent) {
  Random random(7);
  RoutedBatch given(random, 20);
  given.lengths[31] = -1;
  const BatchOnBoth batch(given);
  const std::vector<Feature> features = sharded_features(device());
  const std::vector<shard::BagSlice> slices = {{{0}, 0, 20}};
  EXPECT_THROW(shard::Route(features, batch.gpu, true), std::invalid_argument);
  EXPECT_THROW(shard::Route(features, batch.gpu, false), std::invalid_argument);
  EXPECT_THROW(shard::has_few_keys(features, batch.gpu, 4), std::invalid_argument);
  EXPECT_THROW(shard::Packer(device(), batch.gpu, slices), std::invalid_argument);
  EXPECT_THROW(shard::Route(sharded_features({}), batch.gpu, true), std::invalid_argument);
}

}  // namespace
}  // namespace keyrow::test
