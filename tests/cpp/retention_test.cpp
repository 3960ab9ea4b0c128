// Admission and eviction, against a model that sorts everything at every step.
#include <algorithm>
#include <map>
#include <tuple>

#include "keyrow/snapshot.h"
#include "support.h"

namespace keyrow::test {
namespace {

class SortingModel {
 public:
  explicit SortingModel(TableOptions options) : options_(std::move(options)) {}

  // Returns the keys that have a row.
  Keys look_up(const Keys& keys, bool inserting) {
    Keys found;
    for (const Key key : keys) {
      if (inserting && options_.min_count == 1) rows.try_emplace(key, Entry{0, clock_, 0});
      if (rows.contains(key)) found.push_back(key);
    }
    return found;
  }

  void step(const Keys& trained, const Keys& counted) {
    ++clock_;
    for (const Key key : trained) ++rows.at(key).value;
    for (const Key key : counted) {
      Entry& entry = rows.contains(key) ? rows[key] : waiting[key];
      entry = {entry.count + 1, clock_, entry.value};
      if (!rows.contains(key) && entry.count >= options_.min_count)
        rows.insert(waiting.extract(key));
    }
    evictions += trim(rows, 1);
    trim(waiting, 4);
  }

  void set(Key key) {
    rows.try_emplace(key, Entry{0, clock_, 0}).first->second.value = 7;
    waiting.erase(key);
  }

  struct Entry {
    std::int64_t count = 0;
    std::int64_t last = 0;
    float value = 0;
  };
  std::map<Key, Entry> rows;
  std::map<Key, Entry> waiting;
  std::size_t evictions = 0;

 private:
  std::size_t trim(std::map<Key, Entry>& entries, std::int64_t factor) const {
    const std::size_t before = entries.size();
    std::erase_if(entries, [&](const auto& pair) {
      return options_.ttl_steps && clock_ - pair.second.last > *options_.ttl_steps;
    });
    std::vector<std::tuple<std::int64_t, std::int64_t, bool, Key>> order;
    order.reserve(entries.size());
    for (const auto& [key, entry] : entries) {
      order.emplace_back(options_.eviction == Eviction::kLfu ? entry.count : 0, entry.last,
                         entry.count > 0, key);
    }
    std::sort(order.begin(), order.end());
    for (const auto& rank : order) {
      if (options_.max_rows && std::ssize(entries) > *options_.max_rows * factor) {
        entries.erase(std::get<3>(rank));
      }
    }
    return before - entries.size();
  }

  TableOptions options_;
  std::int64_t clock_ = 0;
};

void expect_same(const Table& table, const SortingModel& model) {
  Keys keys;
  Floats values;
  for (const auto& [key, entry] : model.rows) {
    keys.push_back(key);
    values.push_back(entry.value);
  }
  ASSERT_EQ(table.keys(), keys);
  ASSERT_EQ(rows_of(table, keys), values);
  ASSERT_EQ(table.stats().evictions, model.evictions);
  const TableSnapshot snapshot = take_snapshot(table);
  ASSERT_EQ(snapshot.waiting.size(), model.waiting.size());
  for (const KeyUsage& usage : snapshot.waiting) {
    ASSERT_EQ(usage.count, model.waiting.at(usage.key).count);
  }
}

void run(const TableOptions& options, std::uint64_t seed) {
  Random random(seed);
  const auto some_keys = [&](std::size_t most) {
    Keys keys(random() % most);
    for (Key& key : keys) key = static_cast<Key>(random() % (1 + random() % 400)) - 20;
    return keys;
  };
  Table table = table_of(options);
  Optimizer optimizer({&table, 1}, Sgd{.lr = 1});
  SortingModel model(options);
  for (int step = 0; step < 400; ++step) {
    for (const Key key : some_keys(step % 7 == 0 ? 30 : 1)) {
      table.erase(Keys{key});
      model.rows.erase(key);
      model.waiting.erase(key);
    }
    for (const Key key : some_keys(2)) {
      set_rows(table, {key}, {7});
      model.set(key);
    }
    Keys trained;
    Keys counted;
    for (std::size_t pass = random() % 3; pass > 0; --pass) {
      const Keys keys = some_keys(step % 50 == 0 ? 700 : 40);
      const bool inserting = random() % 4 != 0;
      const Rows read(table, keys, inserting ? LookupMode::kInsert : LookupMode::kFind);
      const Keys found = model.look_up(keys, inserting);
      if (random() % 5 == 0) continue;  // Without a gradient, a lookup does not count.
      read.backward(-1);
      trained.insert(trained.end(), found.begin(), found.end());
      if (inserting) counted.insert(counted.end(), keys.begin(), keys.end());
    }
    optimizer.step();
    model.step(trained, counted);
    expect_same(table, model);
    ASSERT_FALSE(testing::Test::HasFailure()) << "seed " << seed << ", step " << step;

    if (step % 150 == 149) {  // Go on in a table that held other keys, in other rows.
      Table other = table_of(options);
      for (const Key key : some_keys(100)) set_rows(other, {key}, {-1});
      restore(other, take_snapshot(table));
      table = other;
      optimizer = Optimizer({&table, 1}, Sgd{.lr = 1});
    }
  }
}

TEST(Retention, MatchesAModelThatSortsEverything) {
  using Limit = std::optional<std::int64_t>;
  std::uint64_t seed = 0;
  for (const std::int64_t min_count : {1, 2, 5}) {
    for (const Limit max_rows : {Limit(), Limit(1), Limit(10), Limit(150)}) {
      for (const Limit ttl_steps : {Limit(), Limit(1), Limit(12)}) {
        for (const Eviction eviction : {Eviction::kLru, Eviction::kLfu}) {
          run({.dim = 1,
               .init = Constant{0},
               .min_count = min_count,
               .max_rows = max_rows,
               .eviction = eviction,
               .ttl_steps = ttl_steps},
              ++seed);
        }
      }
    }
  }
}

TEST(Retention, MemoryStaysLevelUnderChurn) {
  for (const Eviction eviction : {Eviction::kLru, Eviction::kLfu}) {
    const Table table = table_of({.dim = 4, .min_count = 2, .max_rows = 500, .eviction = eviction});
    Optimizer optimizer({&table, 1}, AdamW{});
    std::array<std::uint64_t, 2> most_bytes = {};
    for (Key step = 0; step < 1000; ++step) {
      Keys keys(300);
      for (Key i = 0; i < 300; ++i) keys[i] = step * 200 + i;  // A third comes again next time.
      Rows(table, keys).backward(1);
      optimizer.step();
      most_bytes[step / 500] = std::max(most_bytes[step / 500], table.stats().bytes);
    }
    EXPECT_EQ(table.size(), 500);
    EXPECT_EQ(table.stats().evictions, 999 * 100 - 500);
    EXPECT_LE(most_bytes[1], most_bytes[0] * 101 / 100);
  }
}

}  // namespace
}  // namespace keyrow::test
