#include "keyrow/frontend/gather.h"

#include <map>
#include <utility>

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
      gather(device(), {matrix.data(), 50, bytes, stride}, index,
             {output.data(), index.size(), bytes});
    };
    run();
    EXPECT_TRUE(output == expected) << bytes;
    index[2999] = 50;
    const std::string note = on_gpu() ? " (in an earlier call on the GPU)" : "";
    EXPECT_EQ(message_of<std::out_of_range>(run),
              "[gather] index 50, at flat position 2999, is outside [0, 50)" + note);
    if (on_gpu()) index[2999] = 0;  // A GPU names any bad index, and the CPU the first.
    index[1234] = -1;
    EXPECT_EQ(message_of<std::out_of_range>(run),
              "[gather] index -1, at flat position 1234, is outside [0, 50)" + note);
  }
}

TEST(Gather, TheGradientIsTheSumInOrder) {
  const ThreadCount threads(3);
  Random random(2);
  for (const std::size_t rows : {1, 1000, 3'000'001}) {
    const Floats gradient = random_floats(random, 20'000 * 5);
    Keys index(20'000);
    Floats expected(rows * 5);
    std::map<Key, std::vector<std::size_t>> positions;
    for (std::size_t i = 0; i < index.size(); ++i) {
      positions[index[i] = static_cast<Key>(random() % rows)].push_back(i);
    }
    const std::size_t piece = on_gpu() ? 128 : index.size();
    for (const auto& [row, own] : positions) {
      for (std::size_t c = 0; c < 5; ++c) {
        float sum = 0;
        for (std::size_t n = 0; n < own.size(); ++n) {
          sum += gradient[own[n] * 5 + c];
          if ((n + 1) % piece == 0 || n + 1 == own.size())
            expected[row * 5 + c] += std::exchange(sum, 0);
        }
      }
    }
    Floats sums(expected.size(), 9);
    sum_by_index<float>(device(), {gradient.data(), index.size(), 5}, index,
                        {sums.data(), rows, 5});
    EXPECT_TRUE(sums == expected) << rows;
  }
}

}  // namespace
}  // namespace keyrow::test
