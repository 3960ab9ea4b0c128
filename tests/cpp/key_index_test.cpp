#include "cpu/key_index.h"

#include <functional>
#include <unordered_map>

#include "cpu/kernels.h"
#include "cpu/key_listing.h"
#include "support.h"

namespace keyrow::test {
namespace {

using cpu::KeyIndex;
using cpu::RowId;

void insert(KeyIndex& index, Key key, RowId row) {
  index.reserve(1);
  index.prepare_inserts(1);
  ASSERT_EQ(index.insert(key, row), row);
}

std::vector<RowId> find(const KeyIndex& index, const Keys& keys) {
  std::vector<RowId> rows(keys.size());
  const std::size_t misses =
      cpu::kernels().find(index.view(), keys.data(), keys.size(), rows.data());
  EXPECT_EQ(misses, std::count(rows.begin(), rows.end(), cpu::kNoRow));
  return rows;
}

// The work of a search, which unlike its time is the same on every machine.
double lines_per_search(const KeyIndex& index, const Keys& keys) {
  double lines = 0;
  for (const Key key : keys) {
    const cpu::IndexLine* line = index.view().home(key);
    for (++lines; std::count(line->keys, line->keys + cpu::kLineSlots, key) == 0; ++line) ++lines;
  }
  return lines / static_cast<double>(keys.size());
}

TEST(KeyIndex, MatchesAMapWhileItGrows) {
  Random random(1);
  KeyIndex index;
  std::unordered_map<Key, RowId> model;
  Keys seen;
  int checks_in_mid_growth = 0;
  for (RowId row = 1; row <= 400'000; ++row) {
    seen.push_back(static_cast<Key>(random()));
    insert(index, seen.back(), model[seen.back()] = row);
    if (row % 3 == 0) {
      const Key key = seen[random() % seen.size()];
      ASSERT_EQ(index.erase(key), model.contains(key) ? model[key] : cpu::kNoRow);
      model.erase(key);
    }
    if (row % 40'000 != 0) continue;
    checks_in_mid_growth += index.view().frontier != 0 ? 1 : 0;
    const std::vector<RowId> rows = find(index, seen);
    for (std::size_t i = 0; i < seen.size(); ++i) {
      ASSERT_EQ(rows[i], model.contains(seen[i]) ? i + 1 : cpu::kNoRow);
    }
    std::size_t listed = 0;
    index.for_each([&](Key key, RowId found) { listed += model.at(key) == found ? 1 : 0; });
    ASSERT_EQ(listed, model.size());
    ASSERT_EQ(index.size(), model.size());
  }
  EXPECT_GE(checks_in_mid_growth, 2);
}

TEST(KeyIndex, ListsTheKeysThatAreNotSkippedInMidGrowth) {
  Random random(2);
  KeyIndex index;
  std::vector<std::uint8_t> marks = {0};
  Keys unmarked;
  while (index.size() < 200'000 || index.view().frontier < std::uint64_t{1} << 62) {
    const auto key = static_cast<Key>(random());
    insert(index, key, marks.size());
    if ((marks.emplace_back(random() % 4) & 2) == 0) unmarked.push_back(key);
  }
  std::ranges::sort(unmarked);
  for (const std::size_t size : {1024, 170'000, 1'000'000}) {
    Keys room(size);
    Keys listed;
    std::uint64_t cursor = 0;
    while (const std::size_t count = cpu::list_keys(index, {marks.data(), 2}, cursor, room)) {
      listed.insert(listed.end(), room.data(), room.data() + count);
    }
    std::ranges::sort(listed);
    EXPECT_EQ(listed, unmarked) << size;
  }
}

TEST(KeyIndex, GrowthEndsWithoutFurtherInserts) {
  KeyIndex index;
  Keys keys;
  while (index.view().frontier == 0) {
    keys.push_back(static_cast<Key>(keys.size()));
    insert(index, keys.back(), keys.size());
  }
  for (int call = 0; call < 100; ++call) index.keep_growing(1000);
  EXPECT_EQ(index.view().frontier, 0);
  const std::vector<RowId> rows = find(index, keys);
  for (std::size_t i = 0; i < keys.size(); ++i) ASSERT_EQ(rows[i], i + 1);
}

TEST(KeyIndex, RegularKeysAreFoundAsFastAsRandomOnes) {
  const auto cost = [](const std::function<std::uint64_t(std::uint64_t)>& pattern) {
    KeyIndex index;
    Keys keys;
    for (std::uint64_t i = 0; i < 1 << 17; ++i) {
      keys.push_back(static_cast<Key>(pattern(i)));
      insert(index, keys.back(), i + 1);
    }
    return lines_per_search(index, keys);
  };
  Random random(2);
  const double random_cost = cost([&](std::uint64_t) { return random(); });
  for (const int shift : {0, 8, 16, 24, 32, 40, 47}) {
    EXPECT_LT(cost([=](std::uint64_t i) { return i << shift; }), 1.05 * random_cost) << shift;
  }
}

TEST(KeyIndex, AMillionInsertsAndErasesLeaveItLevel) {
  constexpr Key kLive = 1000;
  KeyIndex index;
  std::size_t early_bytes = 0;
  for (Key key = 0; key < 1'000'000; ++key) {
    insert(index, key, key + 1);
    if (key < kLive) continue;
    ASSERT_EQ(index.erase(key - kLive), key - kLive + 1);
    if (key == 2 * kLive) early_bytes = index.bytes();
  }
  Keys live;
  index.for_each([&](Key key, RowId /*row*/) { live.push_back(key); });
  EXPECT_EQ(live.size(), kLive);
  EXPECT_EQ(index.bytes(), early_bytes);
  EXPECT_LT(lines_per_search(index, live), 1.1);  // Knuth gives 1.03 at half load.
}

}  // namespace
}  // namespace keyrow::test
