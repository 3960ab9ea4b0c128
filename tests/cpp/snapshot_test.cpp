#include "keyrow/snapshot.h"

#include "checkpoint_support.h"
#include "keyrow/gradients.h"

namespace keyrow::test {
namespace {

std::vector<Snapshot> snapshots_of(const Trainee& model) {
  std::vector<Snapshot> snapshots;
  snapshots.reserve(model.tables.size());
  for (const Table& table : model.tables)
    snapshots.push_back(take_snapshot(table, model.optimizer));
  return snapshots;
}

TEST(Snapshot, TrainingGoesOnAsIfNothingHadComeBetween) {
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    Trainee unbroken;
    Trainee rolled_back;
    Trainee other(7, Device{});  // With another seed, and on the CPU.
    Random random(seed);
    Random twin(seed);
    unbroken.train(random, 15);
    rolled_back.train(twin, 15);
    const std::vector<Snapshot> snapshots = snapshots_of(rolled_back);
    for (Trainee* model : {&rolled_back, &other}) {
      model->train(twin, 9);
      Rows(model->tables[0], {1, 2, 1000}).backward(1);
      for (std::size_t t = 0; t < snapshots.size(); ++t)
        restore(model->tables[t], model->optimizer, snapshots[t]);
      EXPECT_FALSE(has_gradient(model->tables[0]));
      ASSERT_EQ(model->contents(), unbroken.contents());
    }
    twin = random;
    unbroken.train(random, 10);
    rolled_back.train(twin, 10);
    ASSERT_EQ(rolled_back.contents(), unbroken.contents());
  }
}

TEST(Snapshot, HoldsTheStateOfTheRuleAndOutlivesItsTable) {
  Snapshot snapshot;
  {
    const Table table = table_of({.dim = 2, .init = Constant{1}});
    Optimizer optimizer({&table, 1}, Adagrad{.initial_accumulator_value = 7});
    Rows(table, {9, -4}).backward({1, 2, 3, 4});
    optimizer.step();
    snapshot = take_snapshot(table, optimizer);
  }
  const OptimizerSnapshot& state = snapshot.optimizer;
  EXPECT_EQ(Keys(state.keys.begin(), state.keys.end()), (Keys{-4, 9}));
  EXPECT_EQ(Floats(state.values.begin(), state.values.end()), (Floats{16, 23, 8, 11}));
  EXPECT_EQ(std::tie(state.steps, state.initial, state.rule), std::tuple(1, 7, "adagrad"));
}

TEST(Snapshot, OneThatDoesNotFitChangesNothing) {
  const Table source = table_of({.dim = 2, .dtype = RowType::kFloat16});
  const Optimizer adam({&source, 1}, Adam{});
  Rows(source, {1, 2}).backward(1);
  const Snapshot snapshot = take_snapshot(source, adam);
  const auto refusal = [&](const TableOptions& options, const UpdateRule& rule) {
    Table table = table_of(options);
    const Optimizer optimizer({&table, 1}, rule);
    set_rows(table, {5}, Floats(table.dim(), 3));
    const Contents before = contents_of(optimizer, table);
    EXPECT_THROW(restore(table, adam, snapshot), std::logic_error);
    const std::string message = message_of([&] { restore(table, optimizer, snapshot); });
    EXPECT_EQ(contents_of(optimizer, table), before);
    return message.substr(message.find(": ") + 2);
  };
  EXPECT_EQ(refusal({.dim = 2, .dtype = RowType::kBFloat16}, Adam{}),
            "the snapshot has another dtype");
  EXPECT_EQ(refusal({.dim = 3, .dtype = RowType::kFloat16}, Adam{}),
            "there are 8 bytes for 2 rows of 6 each");
  EXPECT_EQ(refusal({.dim = 2, .dtype = RowType::kFloat16}, Ftrl{}),
            "the snapshot has the state of adam, and the optimizer needs that of ftrl");
}

}  // namespace
}  // namespace keyrow::test
