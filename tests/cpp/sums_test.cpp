// A step sums gradients in several ways, by the numbers of ids, rows and columns.
#include <cmath>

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

TEST(Sums, EachTableHasItsOwnNorm) {
  std::vector<Table> tables;
  std::vector<std::optional<double>> expected;
  for (const std::int64_t dim : {4, 100, 9, 1, 4, 400}) {
    const Table& table = tables.emplace_back(table_of({.dim = dim}));
    const auto value = static_cast<float>(tables.size());
    if (dim > 1) Rows(table, {7, 7, 7, 8, 8, 8, 8}).backward(value);
    expected.push_back(dim > 1 ? std::optional(5 * value * std::sqrt(dim)) : std::nullopt);
  }
  EXPECT_EQ(gradient_norms(tables), expected);
}

TEST(Sums, ACopyOfAGradientReleasesItsOwner) {
  const std::vector tables = {table_of({.dim = 1, .init = Constant{0}}),
                              table_of({.dim = 2, .init = Constant{0}})};
  Optimizer optimizer(tables, Sgd{.lr = 1});
  const Keys keys = {5, 6};
  Floats output(6);
  const Plan plan = lookup(std::vector{Feature{tables[0]}, Feature{tables[1]}},
                           {.keys = keys, .bags = {}, .format = BagFormat::kUniform, .samples = 2},
                           {output.data(), 2, 3});
  const auto wide = std::make_shared<Floats>(Floats{9, 1, 2, 3, 9, 4, 5, 6});
  const MatrixView<const float> values = {wide->data() + 1, 2, 3, 4};
  backward(plan, {values, wide, 2});
  copy_gradient(plan, values);
  EXPECT_EQ(wide.use_count(), 1);
  wide->assign(8, 0);
  optimizer.step();
  EXPECT_EQ(rows_of(tables[0], keys), (Floats{-2, -8}));
  EXPECT_EQ(rows_of(tables[1], keys), (Floats{-4, -6, -10, -12}));
}

}  // namespace
}  // namespace keyrow::test
