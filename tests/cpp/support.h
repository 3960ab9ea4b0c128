// Small conveniences around the public API.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "keyrow/lookup.h"
#include "keyrow/optimizer.h"
#include "keyrow/runtime.h"
#include "keyrow/snapshot.h"

namespace keyrow::test {

using Keys = std::vector<Key>;
using Floats = std::vector<float>;
using Random = std::mt19937_64;

// The suite runs on a GPU, or on the harness, with KEYROW_TEST_DEVICE=cuda.
inline bool on_gpu() {
  const char* name = std::getenv("KEYROW_TEST_DEVICE");
  return name != nullptr && std::string_view(name) == "cuda";
}

inline Device device() { return {on_gpu() ? DeviceType::kCuda : DeviceType::kCpu}; }

inline Table table_of(const TableOptions& options) { return Table(options, device()); }

inline Floats rows_of(const Table& table, const Keys& keys) {
  Floats rows(keys.size() * table.dim());
  table.get(keys, {rows.data(), keys.size(), table.dim()});
  return rows;
}

inline void set_rows(Table& table, const Keys& keys, const Floats& rows) {
  table.set(keys, {rows.data(), keys.size(), table.dim()});
}

// Everything in a table and its optimizer state.
using Contents = std::tuple<Keys, Keys, Floats, Floats>;
inline Contents contents_of(const Optimizer& optimizer, const Table& table) {
  const TableSnapshot rows = take_snapshot(table);
  const OptimizerSnapshot state = take_optimizer_snapshot(table, optimizer);
  Keys counts = {static_cast<Key>(state.steps), static_cast<Key>(rows.seed)};
  for (const auto list : {rows.usage, rows.waiting}) {
    for (const auto& [key, count, age] : list) counts.insert(counts.end(), {key, count, age});
  }
  const TableStats stats = table.stats();
  for (const auto number : {stats.inserts, stats.evictions, stats.misses}) counts.push_back(number);
  return {table.keys(), counts, rows_of(table, table.keys()),
          Floats(state.values.begin(), state.values.end())};
}

inline Floats random_floats(Random& random, std::size_t count) {
  Floats values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return values;
}

// A lookup of one row per key.
struct Rows {
  Rows(const Table& table, const Keys& keys, LookupMode mode = LookupMode::kInsert)
      : count(keys.size()),
        dim(table.dim()),
        values(count * dim),
        plan(lookup(std::vector{Feature{table}},
                    {.keys = keys, .bags = {}, .format = BagFormat::kUniform, .samples = count},
                    {values.data(), count, dim}, mode)) {}

  void backward(const Floats& gradient) const {
    keyrow::backward(plan, {{gradient.data(), count, dim}});
  }
  void backward(float everywhere) const { backward(Floats(values.size(), everywhere)); }

  std::size_t count;
  std::size_t dim;
  Floats values;
  Plan plan;
};

template <class Error = std::invalid_argument, class Call>
std::string message_of(const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

class ThreadCount {
 public:
  explicit ThreadCount(int threads) : before_(num_threads()) { set_num_threads(threads); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() { set_num_threads(before_); }

 private:
  int before_;
};

}  // namespace keyrow::test
