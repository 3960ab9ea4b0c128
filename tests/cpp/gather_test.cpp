#include "cpu/gather.h"

#include "support.h"

namespace keyrow::test {
namespace {

TEST(Gather, CopiesRowsOfEveryWidth) {
  Random random(1);
  for (const std::size_t bytes : {1, 2, 3, 4, 8, 16, 24, 32, 64, 100, 192, 2048}) {
    const std::size_t stride = bytes + random() % 2;
    std::vector<char> matrix(49 * stride + bytes);
    for (char& byte : matrix) byte = static_cast<char>(random());
    std::vector<std::int32_t> index(3000);
    std::vector<char> expected;
    for (std::int32_t& row : index) {
      row = static_cast<std::int32_t>(random() % 50);
      expected.insert(expected.end(), &matrix[row * stride], &matrix[row * stride] + bytes);
    }
    std::vector<char> output(expected.size());
    const auto run = [&] {
      cpu::gather({matrix.data(), 50, bytes, stride}, index, {output.data(), index.size(), bytes});
    };
    run();
    EXPECT_TRUE(output == expected) << bytes;
    index[2999] = 50;
    index[1234] = -1;
    EXPECT_EQ(message_of<std::out_of_range>(run),
              "[gather] index -1, at flat position 1234, is outside [0, 50)");
  }
}

TEST(Gather, TheGradientIsTheSumInOrder) {
  const ThreadCount threads(3);
  Random random(2);
  for (const std::size_t rows : {1, 1000, 3'000'001}) {
    const Floats gradient = random_floats(random, 20'000 * 5);
    Keys index(20'000);
    Floats expected(rows * 5);
    for (std::size_t i = 0; i < index.size(); ++i) {
      index[i] = static_cast<Key>(random() % rows);
      for (std::size_t c = 0; c < 5; ++c) expected[index[i] * 5 + c] += gradient[i * 5 + c];
    }
    Floats sums(expected.size(), 9);
    cpu::sum_by_index<float>({gradient.data(), index.size(), 5}, index, {sums.data(), rows, 5});
    EXPECT_TRUE(sums == expected) << rows;
  }
}

}  // namespace
}  // namespace keyrow::test
