// A small model with every kind of state, for the checkpoint tests.
#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/loader.h"
#include "checkpoint/saver.h"
#include "fake_disk.h"

namespace keyrow::test {

struct Trainee {
  explicit Trainee(std::uint64_t seed = 1, Device where = device())
      : tables({Table({.name = "plain", .dim = 3, .seed = seed}, where),
                Table({.name = "lfu",
                       .dim = 2,
                       .dtype = RowType::kBFloat16,
                       .seed = seed,
                       .min_count = 2,
                       .max_rows = 12,
                       .eviction = Eviction::kLfu},
                      where),
                Table({.name = "lru", .dim = 1, .seed = seed, .max_rows = 20, .ttl_steps = 6},
                      where)}),
        optimizer(tables, AdamW{}) {}

  void train(Random& random, int steps = 1) {
    for (; steps > 0; --steps) {
      for (Table& table : tables) {
        Keys keys(random() % 12);
        for (Key& key : keys) key = static_cast<Key>(random() % (1 + random() % 80)) - 5;
        if (random() % 6 == 0) table.erase(keys);
        if (random() % 6 == 0)
          set_rows(table, {static_cast<Key>(random() % 80)}, random_floats(random, table.dim()));
        if (random() % 3 > 0)
          Rows(table, keys).backward(random_floats(random, keys.size() * table.dim()));
      }
      optimizer.step();
    }
  }

  std::vector<CheckpointTable> entries(bool with_state = true) const {
    std::vector<CheckpointTable> result;
    result.reserve(tables.size());
    for (const Table& table : tables)
      result.push_back({table, "model", with_state ? &optimizer : nullptr});
    return result;
  }

  void save(const std::shared_ptr<FakeDisk>& disk, bool incremental = false) const {
    checkpoint::save_to(disk, entries(), {.extra = "[1]", .incremental = incremental});
  }
  void load(const std::shared_ptr<FakeDisk>& disk) const {
    checkpoint::load_from(disk, entries(), {});
  }

  std::vector<Contents> contents() const {
    std::vector<Contents> result;
    result.reserve(tables.size());
    for (const Table& table : tables) result.push_back(contents_of(optimizer, table));
    return result;
  }

  std::vector<Table> tables;
  Optimizer optimizer;
};

inline std::vector<Contents> contents_on(const std::shared_ptr<FakeDisk>& disk) {
  const Trainee fresh(99);
  fresh.load(disk);
  return fresh.contents();
}

}  // namespace keyrow::test
