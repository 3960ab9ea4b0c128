// The tables that ops can name. TensorFlow's C API has no resources, so an op holds a table's id.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "keyrow/frontend/row_gradients.h"
#include "keyrow/lookup.h"
#include "keyrow/optimizer.h"
#include "keyrow/table.h"

namespace keyrow::tensorflow {

// A lookup of one or more tables. Its plan holds them all, so the first of them to be freed or
// looked up again drops it.
struct KeptLookup {
  KeptLookup(std::shared_ptr<const void> keys, Plan made)
      : owner(std::move(keys)), plan(std::move(made)) {}

  const std::shared_ptr<const void> owner;  // Of the keys, which nobody may change.
  std::optional<Plan> plan;
  std::mutex mutex;  // Guards the plan.
};

// A table's latest lookup. The next step usually brings the same keys, and need not search again.
class LastLookup {
 public:
  ~LastLookup();

  void set(std::shared_ptr<KeptLookup> lookup, std::span<const Key> keys, std::size_t output);
  // Gives the gradient the plan, if it has the same keys.
  void offer_plan(std::span<const Key> keys, RowGradient& gradient) const;

 private:
  void drop_plan();

  mutable std::mutex mutex_;
  std::shared_ptr<KeptLookup> lookup_;
  std::span<const Key> keys_;
  std::size_t output_ = 0;
};

struct SharedTable {
  const Table table;
  // Random, so that a graph from another process cannot name one of this process's tables.
  const std::int64_t id;
  LastLookup last_lookup = {};

  std::mutex step_mutex = {};  // Held through a step. It guards the following.
  Optimizer optimizer = {};    // Of this table alone, so that it keeps no other alive.
  std::int64_t owner = 0;      // Names the Python optimizer that may step it.
};

// Ops find the table for as long as the result, or a copy of it, lives.
std::shared_ptr<SharedTable> share_table(const Table& table);

// Throws TensorFlow's NotFound if there is none.
std::shared_ptr<SharedTable> shared_table(std::int64_t id);

}  // namespace keyrow::tensorflow
