#include "keyrow/frontend/interaction.h"

#include "support.h"

namespace keyrow::test {
namespace {

// Sums are made in the order of their terms, so plain loops must give the same bits.
void check_interaction(Random& random, std::size_t samples, std::size_t features, std::size_t dim) {
  SCOPED_TRACE(testing::Message() << features << " features of dim " << dim);
  const std::size_t stride = (features + 1) * dim;
  const std::size_t width = dim + features * (features + 1) / 2;
  const Floats vectors = random_floats(random, samples * stride);
  const Floats upstream = random_floats(random, samples * width);
  Floats expected;
  Floats expected_gradients(vectors.size());
  for (std::size_t s = 0; s < samples; ++s) {
    const float* x = &vectors[s * stride];
    float* dx = &expected_gradients[s * stride];
    expected.insert(expected.end(), x, x + dim);
    std::copy_n(&upstream[s * width], dim, dx);
    for (std::size_t i = 1; i <= features; ++i) {
      for (std::size_t j = 0; j < i; ++j) {
        float sum = 0;
        for (std::size_t d = 0; d < dim; ++d) {
          sum += x[i * dim + d] * x[j * dim + d];
          dx[i * dim + d] += upstream[expected.size()] * x[j * dim + d];
          dx[j * dim + d] += upstream[expected.size()] * x[i * dim + d];
        }
        expected.push_back(sum);
      }
    }
  }

  const MatrixView<const float> dense = {vectors.data(), samples, dim, stride};
  const MatrixView<const float> sparse = {vectors.data() + dim, samples, features * dim, stride};
  Floats result(expected.size(), 9);
  interact(device(), dense, sparse, {result.data(), samples, width});
  EXPECT_TRUE(result == expected);
  Floats gradients(vectors.size(), 9);
  interaction_gradient(device(), dense, sparse, {upstream.data(), samples, width},
                       {gradients.data(), samples, dim, stride},
                       {gradients.data() + dim, samples, features * dim, stride});
  EXPECT_TRUE(gradients == expected_gradients);
}

TEST(Interaction, EqualsPlainLoops) {
  const ThreadCount threads(3);
  Random random(3);
  for (const std::size_t features : {0, 1, 2, 3, 4, 15, 16, 26, 33}) {
    for (const std::size_t dim : {1, 4, 7, 16, 38}) check_interaction(random, 3, features, dim);
  }
  check_interaction(random, 200, 26, 16);
}

TEST(Interaction, RefusesShapesThatDoNotFit) {
  Floats values(100);
  const auto run = [&](std::size_t rows, std::size_t columns, std::size_t width) {
    interact(device(), {values.data(), 2, 4}, {values.data(), rows, columns},
             {values.data() + 50, 2, width});
  };
  EXPECT_THROW(run(2, 6, 5), std::invalid_argument);
  EXPECT_THROW(run(1, 8, 7), std::invalid_argument);
  EXPECT_THROW(run(2, 8, 6), std::invalid_argument);
  EXPECT_NO_THROW(run(2, 8, 7));
}

}  // namespace
}  // namespace keyrow::test
