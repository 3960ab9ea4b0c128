// A step sums gradients in several ways, by the numbers of ids, rows and columns.
#include "support.h"

namespace keyrow::test {
namespace {

// Small integers add up exactly, in any order.
void check_sums(std::size_t dim, std::size_t rows, std::size_t ids) {
  SCOPED_TRACE(testing::Message() << ids << " ids of " << rows << " rows of " << dim);
  Random random(ids);
  Table table =
      table_of({.dim = static_cast<std::int64_t>(dim), .init = Constant{0}, .padding_idx = 1});
  Optimizer optimizer({&table, 1}, Sgd{.lr = 1});
  Keys all(rows);
  for (std::size_t row = 0; row < rows; ++row) all[row] = static_cast<Key>(row);
  const Rows filling(table, all);
  Floats expected(rows * dim);
  for (const std::size_t count : {ids / 3, ids - ids / 3}) {
    Keys keys(count);
    Floats gradient(count * dim);
    for (Key& key : keys) key = all[random() % rows];
    for (std::size_t i = 0; i < gradient.size(); ++i) {
      gradient[i] = static_cast<float>(random() % 9);
      if (keys[i / dim] > 1) expected[keys[i / dim] * dim + i % dim] -= gradient[i];
    }
    Rows(table, keys).backward(gradient);
  }
  table.erase(Keys{0});
  optimizer.step();
  EXPECT_TRUE(rows_of(table, all) == expected);
}

TEST(Sums, AreExactOnEitherSideOfEachLimit) {
  const ThreadCount one(1);
  check_sums(23, 50, 300);
  check_sums(23, 20'000, 300);
  check_sums(96, 900, 1000);
  check_sums(97, 900, 1000);
  check_sums(96, 30'000, 30'000);
  check_sums(96, 30'000, 50'000);
  check_sums(2, 600'000, 58'000);
  check_sums(2, 600'000, 100'000);
  check_sums(2, 600'000, 180'000);
  check_sums(2, 57'000, 1 << 18);
  check_sums(2, 57'000, (1 << 18) + 1);
}

TEST(Sums, AreExactWhenThreadsShareALargeTable) {
  const ThreadCount three(3);
  check_sums(2, 600'000, 100'000);
}

}  // namespace
}  // namespace keyrow::test
