// Following a real directory, while exporters and readers work on other threads.
#include <atomic>
#include <thread>

#include "export_support.h"
#include "keyrow/serve/follower.h"

namespace keyrow::test {
namespace {

// Key 0 of each table holds the version's number, as does the metadata.
PlainModel numbered_model(int number) {
  PlainModel model = {{{{"a", 1}}, {{"b", 1}}}, {}, std::to_string(number)};
  for (PlainTable& table : model.tables) {
    for (Key key = number; key < number + 20; ++key) table.rows[key] = {0.5};
    table.rows[0] = {static_cast<float>(number)};
  }
  return model;
}

bool is_one_version(const serve::Export& version) {
  return contents_of(version) == numbered_model(std::stoi(version.metadata())).contents();
}

TEST(Threads, ReadersOfAnExportSeeWholeVersionsWhileTwoExportersWrite) {
  const ScratchDirectory scratch;
  numbered_model(0).write(scratch.path);
  serve::Tables tables(scratch.path);
  std::atomic<int> exporters = 2;
  {
    std::vector<std::jthread> threads;
    const auto repeat = [&](auto call) {
      threads.emplace_back([&exporters, call] {
        for (; exporters > 0; std::this_thread::sleep_for(std::chrono::microseconds(200))) call();
      });
    };
    for (int t = 0; t < 2; ++t) {
      threads.emplace_back([&, t] {
        for (int round = 1; round <= 12; ++round) numbered_model(2 * round + t).write(scratch.path);
        --exporters;
      });
      repeat([&] { EXPECT_TRUE(is_one_version(*tables.current())); });
      repeat([&] { tables.refresh(); });
    }
    repeat([&] { EXPECT_TRUE(is_one_version(*serve::Export::open(scratch.path))); });
  }
  tables.refresh();
  EXPECT_EQ(tables.current()->id(), serve::Export::open(scratch.path)->id());
  EXPECT_GE(std::stoi(tables.current()->metadata()), 24);
}

TEST(Follower, KeepsTheOldVersionIfBuildingFailsAndFreesOldOnesInARefresh) {
  const ScratchDirectory scratch;
  numbered_model(1).write(scratch.path);
  std::vector<std::weak_ptr<const int>> built;
  serve::Follower<int> follower(
      scratch.path, [&](const std::shared_ptr<const serve::Export>& source) {
        if (source->metadata() == "2") throw std::invalid_argument("not this one");
        auto number = std::make_shared<const int>(std::stoi(source->metadata()));
        built.push_back(number);
        return number;
      });
  EXPECT_FALSE(follower.refresh());
  numbered_model(2).write(scratch.path);
  EXPECT_EQ(message_of([&] { follower.refresh(); }), "not this one");
  auto held = follower.current();

  numbered_model(3).write(scratch.path);
  EXPECT_TRUE(follower.refresh());
  EXPECT_EQ(std::pair(*held, *follower.current()), std::pair(1, 3));
  held.reset();
  EXPECT_FALSE(built[0].expired());
  EXPECT_FALSE(follower.refresh());
  EXPECT_TRUE(built[0].expired());
  EXPECT_EQ(built.size(), 2);
}

}  // namespace
}  // namespace keyrow::test
