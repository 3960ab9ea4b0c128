// What lies behind a Table handle, and the locks that guard it.
#pragma once

#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/placement.h"
#include "base/shared_mutex.h"
#include "base/small_blocks.h"
#include "table/journal.h"

namespace keyrow {

struct TableState {
  TableState(TableOptions table_options, Device target);

  // Throws std::logic_error unless `candidate` is this table's optimizer.
  void check_optimizer(const char* operation, const void* candidate) const;

  // Throws std::logic_error if a load has failed halfway.
  void check_intact(const char* operation) const;

  // Whether updates have been skipped since the last call, as far as the host knows.
  bool has_new_skips();

  // An empty store for this table, with a seed and optimizer state of its own.
  std::unique_ptr<Store> new_store(const Backend& target, std::uint64_t store_seed,
                                   const StateLayout& store_layout) const;

  // Does check_intact(), and throws if the table is on the CPU and one of the caller's arrays on a
  // GPU.
  void check_arrays(const char* operation, std::initializer_list<const void*> arrays) const;

  const TableOptions options;
  Placement placement;

  // `mutex` guards all of the following.
  SharedMutex mutex;
  Device device;
  const Backend* backend;
  std::unique_ptr<Store> store;
  std::uint64_t store_version = 0;  // Rises when `store` is replaced; plans check it.
  bool half_loaded = false;
  Journal journal;     // Also changed under the shared lock; see there.
  std::uint64_t seed;  // That of `options`, until a snapshot is restored.
  bool frozen = false;
  std::vector<PendingGradient> pending;
  std::uint64_t gradient_version = 0;
  const void* optimizer = nullptr;  // Identifies the one that may step this table.
  std::uint64_t steps = 0;          // That optimizer's steps in which the table had a gradient.
  math::RuleKind rule = math::RuleKind::kSgd;
  StateLayout layout;                // Of that optimizer.
  std::uint64_t earlier_skips = 0;   // Updates that its earlier stores have skipped.
  std::uint64_t reported_skips = 0;  // The skipped updates that a step has already returned.
  int passes_without_optimizer = 0;
  std::atomic<bool> read_since_backward = false;  // Also set under the shared lock.
};

enum class Access : std::uint8_t { kRead, kWrite };

// Distinct tables in the order of their addresses. Calls that lock in this order cannot deadlock.
class LockOrder {
 public:
  LockOrder() = default;
  // A table may be given more than once.
  explicit LockOrder(ShortList<TableState*> tables);

  std::span<TableState* const> tables() const { return tables_; }

 private:
  ShortList<TableState*> tables_;
};

class TableLocks {
 public:
  TableLocks(LockOrder order, Access access);
  TableLocks(std::span<const Table> tables, Access access);
  TableLocks(const Table& table, Access access) : TableLocks(std::span(&table, 1), access) {}

  std::span<TableState* const> tables() const { return held_.order.tables(); }

  // Drops the gradients that were pending when the table was locked. Releasing their owners may run
  // the caller's code, so that happens only after unlocking.
  void drop_pending(TableState& table) noexcept;

  // Also drops what is pending, and refuses earlier plans from now on.
  void replace_store(TableState& table, std::unique_ptr<Store> store) noexcept;

 private:
  struct Held {
    Held(LockOrder tables, Access kind);
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held();

    LockOrder order;
    Access access;
  };

  ShortList<PendingGradient> dropped_;  // Outlives `held_`.
  Held held_;
};

}  // namespace keyrow
