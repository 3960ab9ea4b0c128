#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <thread>

#include "base/sort_keys.h"
#include "checkpoint/table_writer.h"
#include "checkpoint_support.h"

namespace keyrow::test {
namespace {

using checkpoint::PartKind;

// The kind and count of the first table's parts.
std::vector<std::pair<PartKind, std::uint64_t>> parts_on(const std::shared_ptr<FakeDisk>& disk) {
  std::vector<std::pair<PartKind, std::uint64_t>> parts;
  const checkpoint::Loader loader(disk);
  for (const auto& part : loader.manifest().tables[0].parts)
    parts.emplace_back(part.kind, part.count);
  return parts;
}

Keys counting(std::size_t count) {
  Keys keys(count);
  std::iota(keys.begin(), keys.end(), 0);
  return keys;
}

// Saves go to three places in turn, mostly as increments. Training sometimes goes on in a model
// that was loaded, and must match one that never was.
TEST(Checkpoint, AnySequenceOfSavesLoadsExactly) {
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    Random choice(seed);
    const std::array disks = {std::make_shared<FakeDisk>(), std::make_shared<FakeDisk>(),
                              std::make_shared<FakeDisk>()};
    Trainee model;
    Trainee unbroken;
    std::size_t longest_chain = 0;
    for (int round = 0; round < 60; ++round) {
      const int steps = static_cast<int>(choice() % 4);
      Random same = choice;
      model.train(choice, steps);
      unbroken.train(same, steps);
      const auto& disk = disks[choice() % 3];
      model.save(disk, choice() % 8 > 0);
      ASSERT_EQ(contents_on(disk), unbroken.contents()) << "seed " << seed << ", round " << round;
      longest_chain = std::max(longest_chain, parts_on(disk).size());
      if (choice() % 10 > 0) continue;
      model = Trainee(7, choice() % 2 == 0 ? device() : Device{});
      model.train(same, 2);
      model.load(disk);
    }
    EXPECT_GT(longest_chain, 4);
  }
}

// The increment fits the room that is left for the rows, so it too is read straight into the table.
TEST(Checkpoint, ChangedAndNewRowsOfOneIncrementFindTheirPlaces) {
  const ThreadCount three(3);
  Random random(1);
  Table table = table_of({.dim = 5});
  Optimizer optimizer({&table, 1}, AdamW{});
  const auto disk = std::make_shared<FakeDisk>();
  const auto train_and_save = [&](Key first, Key end, Key stride) {
    Keys keys;
    for (Key key = first; key < end; key += stride) keys.push_back(key);
    Rows(table, keys).backward(random_floats(random, 5 * keys.size()));
    optimizer.step();
    checkpoint::save_to(disk, std::vector{CheckpointTable{table, "", &optimizer}},
                        {.incremental = true});
  };
  train_and_save(0, on_gpu() ? 60'000 : 600'000, 2);
  train_and_save(100, 900, 3);
  train_and_save(1001, 3001, 2);
  ASSERT_EQ(parts_on(disk).size(), 3);
  Table loaded = table_of({.dim = 5});
  const Optimizer second({&loaded, 1}, AdamW{});
  checkpoint::load_from(disk, std::vector{CheckpointTable{loaded, "", &second}}, {});
  EXPECT_TRUE(contents_of(second, loaded) == contents_of(optimizer, table));
}

TEST(Checkpoint, AnIncrementHoldsOnlyWhatChanged) {
  Table table = table_of({.dim = 1});
  const std::vector<CheckpointTable> entries = {{table}};
  const auto disk = std::make_shared<FakeDisk>();
  const auto elsewhere = std::make_shared<FakeDisk>();
  const auto save = [&](const auto& to) {
    checkpoint::save_to(to, entries, {.incremental = true});
  };
  const Rows made(table, counting(100'000));
  save(disk);
  set_rows(table, {5, -1}, {1, 2});
  save(elsewhere);
  table.erase(Keys{7, 8, 9});
  const Rows read(table, counting(7));
  save(disk);
  save(disk);
  using Parts = decltype(parts_on(disk));
  EXPECT_EQ(parts_on(disk),
            (Parts{{PartKind::kRows, 100'000}, {PartKind::kRemoved, 3}, {PartKind::kRows, 2}}));

  // More removals than the table remembers.
  for (int round = 0; round < 2; ++round) {
    const Rows again(table, counting(70'000));
    table.erase(counting(70'000));
  }
  save(disk);
  EXPECT_EQ(parts_on(disk), (Parts{{PartKind::kRows, 30'001}}));
  EXPECT_EQ(disk->list().size(), 2);
}

TEST(Checkpoint, WhatAnIncrementCannotExpressIsSavedInFull) {
  Random random(1);
  const std::vector<std::function<void(Trainee&, const std::shared_ptr<FakeDisk>&)>> events = {
      [](Trainee& model, const auto&) { model.optimizer = Optimizer(model.tables, AdamW{}); },
      [](Trainee& model, const auto&) {
        restore(model.tables[0], take_snapshot(Trainee().tables[0]));
      },
      [](Trainee&, const auto& disk) { Trainee(5).save(disk); },
      [](Trainee& model, const auto& disk) { checkpoint::save_to(disk, model.entries(false), {}); },
      [](Trainee& model, const auto& disk) {
        checkpoint::load_from(disk, model.entries(false), {});
      },
      [](Trainee&, const auto& disk) { disk->remove(disk->list()[0]); },
      [](Trainee& model, const auto&) {
        for (int i = 0; i < 9; ++i) model.save(std::make_shared<FakeDisk>());
      }};
  for (const auto& event : events) {
    const auto disk = std::make_shared<FakeDisk>();
    Trainee model;
    model.train(random, 9);
    model.save(disk);
    event(model, disk);
    model.train(random);
    model.save(disk, true);
    EXPECT_EQ(contents_on(disk), model.contents()) << &event - events.data();
  }
}

TEST(Checkpoint, AnIncrementReadsOnlyTheFilesThatWereTouched) {
  Random random(1);
  const auto disk = std::make_shared<FakeDisk>();
  Trainee model;
  model.train(random, 9);
  model.save(disk);
  const auto bytes_read_by_increment = [&] {
    model.train(random);
    disk->tensor_bytes_read = 0;
    model.save(disk, true);
    return disk->tensor_bytes_read;
  };
  EXPECT_EQ(bytes_read_by_increment(), 0);
  const std::string base = checkpoint::Loader(disk).manifest().tables[0].parts[0].file.name;
  disk->put(base, disk->contents(base));
  EXPECT_GE(bytes_read_by_increment(), disk->contents(base).size());
  EXPECT_EQ(bytes_read_by_increment(), 0);
  EXPECT_EQ(checkpoint::Loader(disk).manifest().tables[0].parts[0].file.name, base);
}

TEST(Checkpoint, AnIncrementLosesNeitherOptimizerStateNorExtra) {
  Random random(1);
  const auto disk = std::make_shared<FakeDisk>();
  Trainee model;
  model.train(random, 9);
  model.save(disk);
  EXPECT_THROW(checkpoint::save_to(disk, model.entries(false), {.incremental = true}),
               std::invalid_argument);
  EXPECT_EQ(contents_on(disk), model.contents());
  checkpoint::save_to(disk, model.entries(), {.incremental = true});
  EXPECT_EQ(checkpoint::load_from(disk, model.entries(), {}).extra, "[1]");
}

// Key k is used up to step 5 (7 k % 20). An estimate would not tell closer counts apart.
TEST(Checkpoint, ALimitedTableKeepsTheBusiestRowsOfOneThatCountedNothing) {
  const Table parent = table_of({.dim = 2});
  Optimizer optimizer(std::vector{parent}, Adagrad{.lr = 1});
  Keys busiest;
  for (Key step = 0; step <= 95; ++step) {
    Keys keys = counting(20);
    std::erase_if(keys, [&](Key key) { return 5 * (key * 7 % 20) < step; });
    if (step == 70) busiest = keys;
    Rows(parent, keys).backward(1);
    optimizer.step();
  }
  const auto disk = std::make_shared<FakeDisk>();
  checkpoint::save_to(disk, std::vector<CheckpointTable>{{parent, "m", &optimizer}}, {});
  const Table child = table_of({.dim = 2, .max_rows = 6, .eviction = Eviction::kLfu});
  Optimizer other(std::vector{child}, Sgd{});
  const LoadResult result =
      checkpoint::load_from(disk, std::vector<CheckpointTable>{{child, "m"}}, {});
  EXPECT_EQ(result.excess_rows.at("m." + child.options().name), 14);
  other.step();
  EXPECT_EQ(child.keys(), busiest);
}

TEST(Checkpoint, ATableLargerThanTheSortingWindow) {
  if (on_gpu()) GTEST_SKIP() << "too slow on the harness";
  Keys keys = counting(checkpoint::TableWriter::kWindow + 1000);
  for (Key& key : keys) key = static_cast<Key>(key * 0x9e3779b97f4a7c15);
  const Table table({.dim = 1});
  const Floats rows = Rows(table, keys).values;
  const auto disk = std::make_shared<FakeDisk>();
  checkpoint::save_to(disk, std::vector<CheckpointTable>{{table}}, {});
  EXPECT_EQ(parts_on(disk).size(), 2);
  const Table loaded({.dim = 1});
  checkpoint::load_from(disk, std::vector<CheckpointTable>{{loaded}}, {});
  EXPECT_TRUE(rows_of(loaded, keys) == rows);
}

TEST(Checkpoint, KeysAreSortedWhateverTheirSpread) {
  Random random(2);
  for (const int bits : {0, 3, 20, 64}) {
    Keys keys(200'000);
    for (Key& key : keys)
      key = bits == 0 ? 5 : static_cast<Key>(random()) >> (64 - bits + random() % bits);
    Keys expected = keys;
    std::ranges::sort(expected);
    sort_keys(keys);
    EXPECT_TRUE(keys == expected) << bits;
  }
}

// Each step adds 1 to every row and to its accumulator's count of steps.
TEST(Threads, ASaveDuringTrainingIsOneCut) {
  const auto make = [] {
    return std::vector{table_of({.name = "a", .dim = 4, .init = Constant{0}}),
                       table_of({.name = "b", .dim = 4, .init = Constant{0}})};
  };
  const std::vector<Table> tables = make();
  Optimizer optimizer(tables, Adagrad{.lr = 1});
  const Keys keys = counting(500);
  const auto step = [&](const std::vector<Table>& own, Optimizer& by) {
    for (const Table& table : own) Rows(table, keys).backward(1);
    by.step();
  };
  step(tables, optimizer);
  std::atomic<bool> done = false;
  std::thread trainer([&] {
    while (!done) step(tables, optimizer);
  });
  const auto disk = std::make_shared<FakeDisk>();
  for (int round = 0; round < 20; ++round) {
    checkpoint::save_to(
        disk,
        std::vector<CheckpointTable>{{tables[0], "", &optimizer}, {tables[1], "", &optimizer}},
        {.incremental = round % 3 > 0});
    const std::vector<Table> loaded = make();
    const Optimizer own(loaded, Adagrad{});
    checkpoint::load_from(
        disk, std::vector<CheckpointTable>{{loaded[0], "", &own}, {loaded[1], "", &own}}, {});
    const std::uint64_t steps = take_optimizer_snapshot(loaded[0], own).steps;
    float expected = 0;
    for (std::uint64_t s = 1; s <= steps; ++s) expected -= 1 / std::sqrt(static_cast<float>(s));
    for (const Table& table : loaded) {
      const Contents contents = contents_of(own, table);
      EXPECT_TRUE(std::get<2>(contents) == Floats(2000, expected));
      EXPECT_TRUE(std::get<3>(contents) == Floats(2000, static_cast<float>(steps)));
    }
  }
  done = true;
  trainer.join();
}

}  // namespace
}  // namespace keyrow::test
