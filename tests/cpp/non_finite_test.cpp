// No step and no set() leaves a row or its state NaN or infinite.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "support.h"

namespace keyrow::test {
namespace {

constexpr RowType kRowTypes[] = {RowType::kFloat32, RowType::kFloat16, RowType::kBFloat16};
// Each kind of kernel: known and unknown widths, with and without a tail, and wider than a warp.
constexpr std::int64_t kDims[] = {1, 4, 16, 23, 128, 261};

std::vector<UpdateRule> all_rules() {
  return {Sgd{.weight_decay = 0.1},
          Adagrad{.initial_accumulator_value = 0.5},
          RowwiseAdagrad{.weight_decay = 0.1, .initial_accumulator_value = 0.5},
          Adam{},
          AdamW{.amsgrad = true},
          Ftrl{}};
}

struct Trained {
  Trained(const TableOptions& options, const UpdateRule& rule)
      : table(table_of(options)), optimizer({&table, 1}, rule) {}

  void step(const Keys& keys, const Floats& gradient) {
    Rows(table, keys).backward(gradient);
    optimizer.step();
  }
  Floats state() const { return std::get<3>(contents_of(optimizer, table)); }

  Table table;
  Optimizer optimizer;
};

// Keys 1, 3 and 4 get `bad` in one column each. The oracle is a twin in whose step they are absent.
void expect_skipped(const TableOptions& options, const UpdateRule& rule, float bad) {
  SCOPED_TRACE(testing::Message() << "rule " << rule.index() << ", dim " << options.dim << ", type "
                                  << static_cast<int>(options.dtype) << ", gradient " << bad);
  const std::size_t dim = options.dim;
  Random random(dim);
  Trained guarded(options, rule);
  Trained twin(options, rule);
  const Keys all = {0, 2, 1, 3, 4};
  const Floats before = random_floats(random, 5 * dim);
  const Floats good = random_floats(random, 2 * dim);
  Floats mixed = random_floats(random, 5 * dim);
  std::ranges::copy(good, mixed.begin());
  mixed[2 * dim] = mixed[3 * dim + dim / 2] = mixed[5 * dim - 1] = bad;

  guarded.step(all, before);
  twin.step(all, before);
  guarded.step(all, mixed);
  twin.step({0, 2}, good);
  EXPECT_EQ(contents_of(guarded.optimizer, guarded.table), contents_of(twin.optimizer, twin.table));
  EXPECT_EQ(guarded.table.stats().skipped_updates, 3);
  EXPECT_EQ(twin.table.stats().skipped_updates, 0);
}

TEST(NonFinite, ABadGradientLeavesItsRowAndStateAsTheyWere) {
  for (const UpdateRule& rule : all_rules()) {
    for (const RowType dtype : kRowTypes) {
      for (const std::int64_t dim : kDims) {
        for (const float bad : {NAN, INFINITY, -INFINITY}) {
          expect_skipped({.dim = dim, .dtype = dtype}, rule, bad);
        }
        // It is finite, and its square is not.
        if (!std::holds_alternative<Sgd>(rule)) {
          expect_skipped({.dim = dim, .dtype = dtype}, rule, 1e30F);
        }
      }
    }
  }
}

TEST(NonFinite, ARowThatWouldOverflowStaysAsItWasWithItsState) {
  for (const auto& [dtype, large] :
       {std::pair(RowType::kFloat32, 3e38), {RowType::kFloat16, 6e4}, {RowType::kBFloat16, 3e38}}) {
    const double lr = large / 2;
    for (const UpdateRule& rule :
         std::vector<UpdateRule>{Sgd{.lr = lr}, Adagrad{.lr = lr}, RowwiseAdagrad{.lr = lr},
                                 Adam{.lr = lr, .beta1 = 0, .beta2 = 0}}) {
      for (const std::int64_t dim : kDims) {
        Trained trained({.dim = dim, .dtype = dtype}, rule);
        Floats start(dim, 1);
        start.back() = static_cast<float>(large);
        set_rows(trained.table, {1}, start);
        const auto before = std::pair(rows_of(trained.table, {1}), trained.state());
        trained.step({1}, Floats(dim, -1));
        EXPECT_EQ(std::pair(rows_of(trained.table, {1}), trained.state()), before);
        trained.step({1}, Floats(dim, 1));  // Large values are as good as any.
        EXPECT_NEAR(rows_of(trained.table, {1}).back(), large / 2, large / 50);
        EXPECT_EQ(trained.table.stats().skipped_updates, 1);
      }
    }
  }
}

// The exact result lies halfway between the largest float16 and the next step up.
TEST(NonFinite, WhatCountsIsTheRoundedValue) {
  Trained trained({.dim = 1, .dtype = RowType::kFloat16, .init = Constant{65472}}, Sgd{.lr = 1});
  Keys keys(2000);
  std::iota(keys.begin(), keys.end(), 0);
  trained.step(keys, Floats(keys.size(), -48));
  const Floats rows = rows_of(trained.table, keys);
  const auto stayed = std::ranges::count(rows, 65472);
  EXPECT_EQ(stayed + std::ranges::count(rows, 65504), keys.size());
  EXPECT_NEAR(stayed, 1000, 120);
  EXPECT_EQ(trained.table.stats().skipped_updates, stayed);
}

// Weights, gradients and settings of any magnitude, so that each term gets to overflow first.
TEST(NonFinite, NoFiniteInputRuinsARow) {
  Random random(1);
  const auto magnitude = [&] { return std::ldexp(1.9F, static_cast<int>(random() % 277) - 149); };
  const auto is_finite = [](float value) { return std::isfinite(value); };
  Keys keys(64);
  std::iota(keys.begin(), keys.end(), 0);
  std::uint64_t skipped = 0;
  for (int round = 0; round < 60; ++round) {
    const std::int64_t dim = round % 2 == 0 ? 4 : 9;
    const auto values = [&] {
      Floats result = random_floats(random, keys.size() * dim);
      for (std::size_t i = 0; i < result.size(); i += dim) {
        const float scale = magnitude();
        for (std::int64_t c = 0; c < dim; ++c) result[i + c] *= scale;
      }
      return result;
    };
    const double lr = magnitude();
    const double eps = round % 3 == 0 ? 0 : magnitude();
    const double decay = round % 5 == 0 ? magnitude() : 0;
    for (const UpdateRule& rule : std::vector<UpdateRule>{
             Sgd{.lr = lr, .weight_decay = decay},
             Adagrad{.lr = lr, .weight_decay = decay, .eps = eps},
             RowwiseAdagrad{.lr = lr, .weight_decay = decay, .eps = eps},
             Adam{.lr = lr, .eps = eps, .weight_decay = decay, .amsgrad = round % 4 < 2},
             Ftrl{.lr = lr, .beta = eps, .l2 = decay}}) {
      Trained trained({.dim = dim}, rule);
      set_rows(trained.table, keys, values());
      for (int step = 0; step < 3; ++step) trained.step(keys, values());
      ASSERT_TRUE(std::ranges::all_of(rows_of(trained.table, keys), is_finite)) << round;
      ASSERT_TRUE(std::ranges::all_of(trained.state(), is_finite)) << round;
      skipped += trained.table.stats().skipped_updates;
    }
  }
  const std::uint64_t updates = keys.size() * 60 * 5 * 3;
  EXPECT_GT(skipped, updates / 10);
  EXPECT_LT(skipped, updates / 2);
}

TEST(NonFinite, ThreadsThatShareATableCountEverySkip) {
  const ThreadCount threads(3);
  Trained trained({.dim = 100, .init = Constant{1}}, Sgd{.lr = 1});
  Keys keys(3000);
  std::iota(keys.begin(), keys.end(), 0);
  Floats gradient(keys.size() * 100, 1);
  Floats expected(gradient.size(), 0);
  for (std::size_t key = 0; key < keys.size(); key += 3) {
    gradient[key * 100 + key % 100] = NAN;
    std::fill_n(&expected[key * 100], 100, 1);
  }
  trained.step(keys, gradient);
  EXPECT_EQ(rows_of(trained.table, keys), expected);
  EXPECT_EQ(trained.table.stats().skipped_updates, 1000);
}

TEST(NonFinite, AStepNamesATableOnceForItsSkipsAlsoAfterAMove) {
  std::vector tables = {table_of({.dim = 1}), table_of({.dim = 1})};
  Optimizer optimizer(tables, Sgd{});
  Rows(tables[0], {1}).backward(1);
  Rows(tables[1], {1}).backward(NAN);
  std::vector<Table> named = optimizer.step();
  tables[1].move_to({});
  if (on_gpu() && named.empty()) named = optimizer.step();
  EXPECT_TRUE(named == std::vector{tables[1]});
  EXPECT_TRUE(optimizer.step().empty());
  EXPECT_EQ(tables[1].stats().skipped_updates, 1);
}

TEST(NonFinite, SetRefusesWhatItsRowTypeCannotHold) {
  struct Case {
    RowType dtype;
    float refused;  // The least value that is.
    float largest;
  };
  for (const auto& [dtype, refused, largest] : {Case{RowType::kFloat32, INFINITY, 0x1.fffffep127F},
                                                {RowType::kFloat16, 65520, 65504},
                                                {RowType::kBFloat16, 0x1.ffp127F, 0x1.fep127F}}) {
    Table table = table_of({.dim = 2, .dtype = dtype});
    const float accepted = std::nextafter(refused, 0.0F);
    set_rows(table, {7}, {accepted, -accepted});
    for (const float bad : {refused, -refused, NAN, -INFINITY}) {
      const std::string message = message_of([&] {
        set_rows(table, {7, 8, 9}, {1, 2, 3, bad, bad, 4});
      });
      EXPECT_TRUE(message.starts_with("[set] column 1 of key 8 is ")) << message;
    }
    EXPECT_EQ(table.keys(), Keys{7});
    EXPECT_EQ(rows_of(table, {7}), (Floats{largest, -largest}));
  }
}

TEST(NonFinite, SetRestartsRuinedStateAndKeepsOtherState) {
  for (const UpdateRule& rule : all_rules()) {
    if (std::holds_alternative<Sgd>(rule)) continue;
    for (const std::int64_t dim : kDims) {
      Trained trained({.dim = dim}, rule);
      const Keys keys = {1, 2, 3, 4};
      set_rows(trained.table, keys, Floats(4 * dim, 1));
      const std::size_t width = trained.state().size() / 4;
      const float initial = trained.state()[0];
      Floats state(4 * width, 3);
      state[0] = NAN;
      state[3 * width - 1] = state[3 * width] = INFINITY;
      restore(trained.table, trained.optimizer, OptimizerSnapshot{keys, state, 1, initial});

      set_rows(trained.table, {1, 2, 3, 1}, Floats(4 * dim, 2));
      std::fill_n(&state[0], width, initial);
      std::fill_n(&state[2 * width], width, initial);
      EXPECT_EQ(trained.state(), state);
      trained.step(keys, Floats(4 * dim, 1));
      EXPECT_EQ(trained.table.stats().skipped_updates, 1);  // Key 4 is still ruined.
    }
  }
}

}  // namespace
}  // namespace keyrow::test
