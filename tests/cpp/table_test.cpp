#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "keyrow/text.h"
#include "support.h"

namespace keyrow::test {
namespace {

Keys keys_up_to(std::size_t count) {
  Keys keys(count);
  std::iota(keys.begin(), keys.end(), 0);
  return keys;
}

TEST(Table, EveryKeyHasItsOwnRow) {
  constexpr Key kMin = std::numeric_limits<Key>::min();
  constexpr Key kMax = std::numeric_limits<Key>::max();
  const Keys keys = {kMin, kMin + 1, -4, -3, -2, -1, 0, 7, 7 + (Key{1} << 52), kMax - 1, kMax};
  Table table = table_of({.dim = 1});
  EXPECT_EQ(rows_of(table, keys), Floats(keys.size(), 0));
  const Floats values = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  set_rows(table, keys, values);
  EXPECT_EQ(table.keys(), keys);
  EXPECT_EQ(rows_of(table, keys), values);
  EXPECT_EQ(table.erase(Keys{0, 0, 99}), 1);
  EXPECT_EQ(rows_of(table, {0, -1}), (Floats{0, 6}));
}

TEST(Table, RowsSurviveGrowth) {
  Table table = table_of({.dim = 3});
  Random random(1);
  Floats all;
  for (std::size_t size = 1; size < 600'000; size = size * 3 / 2 + 1) {
    const Keys keys = keys_up_to(size);
    const Keys fresh(keys.begin() + all.size() / 3, keys.end());
    const Floats values = random_floats(random, fresh.size() * 3);
    set_rows(table, fresh, values);
    all.insert(all.end(), values.begin(), values.end());
    ASSERT_TRUE(rows_of(table, keys) == all) << size;
  }
}

TEST(Table, TheLastOfEqualKeysWinsOnAnyThreadCount) {
  const ThreadCount threads(4);
  Table table = table_of({.dim = 1});
  Keys keys(300'000);
  Floats values(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    keys[i] = static_cast<Key>(i % 1000);
    values[i] = static_cast<float>(i);
  }
  set_rows(table, keys, values);
  EXPECT_EQ(rows_of(table, keys_up_to(1000)), Floats(values.end() - 1000, values.end()));
}

TEST(Table, ErasedRowsAreUsedAgain) {
  Table table = table_of({.dim = 8});
  std::uint64_t early_bytes = 0;
  for (Key round = 0; round < 1000; ++round) {
    Keys keys = keys_up_to(1000);
    for (Key& key : keys) key += round * 1000;
    const Rows read(table, keys);
    ASSERT_EQ(table.erase(keys), 1000);
    if (round == 1) early_bytes = table.stats().bytes;
  }
  EXPECT_EQ(table.stats().bytes, early_bytes);
  EXPECT_EQ(table.stats().inserts, 1'000'000);
}

TEST(Table, DuplicatesDoNotInflateTheCpusIndex) {
  const Table table({.dim = 1});
  const Rows read(table, Keys(1'000'000, 5));
  EXPECT_EQ(table.size(), 1);
  EXPECT_LT(table.stats().bytes, 4096);
}

TEST(Initial, DependsOnSeedNameKeyAndColumnOnly) {
  const TableOptions options = {.name = "a", .dim = 37, .init = Normal{}, .seed = 5};
  const Floats first = Rows(table_of(options), {9}).values;
  const Table crowded = table_of(options);
  const Rows others(crowded, {1, 2, 9, 3, 9});
  EXPECT_EQ(rows_of(crowded, {9}), first);
  for (const std::int64_t dim : {1, 3, 4, 9, 16}) {
    const Table narrow = table_of({.name = "a", .dim = dim, .init = Normal{}, .seed = 5});
    EXPECT_EQ(Rows(narrow, {9}).values, Floats(first.begin(), first.begin() + dim));
  }
  EXPECT_NE(Rows(table_of({.name = "b", .dim = 37, .init = Normal{}, .seed = 5}), {9}).values,
            first);
  EXPECT_NE(Rows(table_of({.name = "a", .dim = 37, .init = Normal{}, .seed = 6}), {9}).values,
            first);
}

// All shapes start from the same uniform number, so each must be that number's quantile.
TEST(Initial, NormalShapesAreTheQuantilesOfTheUniformOne) {
  const Keys keys = keys_up_to(20'000);
  const auto sample = [&](const Initializer& init) {
    return Rows(table_of({.dim = 21, .init = init}), keys).values;
  };
  const Floats uniform = sample(Uniform{-1, 1});
  const Floats normal = sample(Normal{3, 2});
  const Floats truncated = sample(TruncatedNormal{0, 1});
  const double root2 = std::numbers::sqrt2;
  for (std::size_t i = 0; i < uniform.size(); ++i) {
    ASSERT_NEAR(std::erf((normal[i] - 3) / 2 / root2), uniform[i], 1e-6);
    ASSERT_NEAR(std::erf(truncated[i] / root2) / std::erf(2 / root2), uniform[i], 1e-6);
  }
}

struct HalfFormat {
  RowType dtype;
  int digits;
  int least_exponent;  // Of the last digit of a subnormal.
  double largest;

  double last_digit(double x) const {
    return std::ldexp(1, std::max(std::ilogb(x) - digits + 1, least_exponent));
  }
};

constexpr HalfFormat kFloat16 = {RowType::kFloat16, 11, -24, 65504};
constexpr HalfFormat kBFloat16 = {RowType::kBFloat16, 8, -133, 0x1.fep127};

TEST(HalfRows, SetRoundsToNearestEven) {
  for (const HalfFormat& format : {kFloat16, kBFloat16}) {
    const double overflow = format.largest + format.last_digit(format.largest) / 2;
    Floats values;
    for (std::uint32_t high = 1; high < 1 << 20; high += high % 64 < 32 ? 1 : 3) {
      for (const std::uint32_t low : {0U, 1U, 0xfffU}) {
        const auto value = std::bit_cast<float>(high << 12 | low);
        if (std::abs(value) < overflow) values.push_back(value);  // The others are refused.
      }
    }
    values.resize(values.size() / 29 * 29);
    Table table = table_of({.dim = 29, .dtype = format.dtype});
    const Keys keys = keys_up_to(values.size() / 29);
    set_rows(table, keys, values);
    const Floats stored = rows_of(table, keys);
    for (std::size_t i = 0; i < values.size(); ++i) {
      double expected = values[i];
      if (expected != 0) {
        expected =
            std::nearbyint(expected / format.last_digit(expected)) * format.last_digit(expected);
      }
      ASSERT_EQ(stored[i], expected) << values[i] << " became " << stored[i];
    }
  }
}

TEST(HalfRows, AStepRoundsToANeighbourWithoutBias) {
  for (const HalfFormat& format : {kFloat16, kBFloat16}) {
    for (const double start : {1.5, -1.5, 0x1.8p-20}) {
      const Table table = table_of({.dim = 29, .dtype = format.dtype, .init = Constant{start}});
      Optimizer optimizer({&table, 1}, Sgd{.lr = 1});
      const Keys keys = keys_up_to(2000);
      const double digit = format.last_digit(start);
      Rows(table, keys).backward(static_cast<float>(digit / 8));
      optimizer.step();
      const Floats rows = rows_of(table, keys);
      const auto moved = static_cast<double>(std::count(rows.begin(), rows.end(), start - digit));
      const auto count = static_cast<double>(rows.size());
      EXPECT_EQ(moved + std::count(rows.begin(), rows.end(), start), count);
      EXPECT_NEAR(moved, count / 8, 5 * std::sqrt(count * 7 / 64));
    }
  }
}

TEST(Text, KeysFollowTheFrozenRule) {
  EXPECT_EQ(hash_key("user_42"), 0x42d3acba1377e487);
  EXPECT_EQ(hash_key(" -17.0\r"), -17);
  EXPECT_EQ(hash_key(""), static_cast<Key>(0xef46db3751d8e999));
}

}  // namespace
}  // namespace keyrow::test
