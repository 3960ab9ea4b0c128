// Which checkpoints a table can still write an increment to.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "backend/backend.h"

namespace keyrow {

// A checkpoint that held exactly the table, when the table was saved or loaded.
struct Baseline {
  std::string id;
  std::string module;
  bool has_state;
  StoreTotals totals;
  std::uint8_t bit = 0;  // Its "saved" bit in each row; see Store::track.
};

// Keeps a table's baselines for its eight latest checkpoints. Calls need the table's write lock, or
// its read lock and then mutex().
class Journal {
 public:
  static std::mutex& mutex();

  // Starts the store's tracking of changes, or enlarges its log of removals, if there is memory.
  // Needs the write lock.
  void update_tracking(Store& store, bool may_restart_log) noexcept;

  // The baseline for checkpoint `id`; null if there is none, or the log has overflowed since.
  const Baseline* find(const std::string& id, const std::string& module,
                       const StoreTotals& now) const;

  // Notes a checkpoint that holds the table as it is now, in place of `replaced`.
  void add(Store& store, Baseline baseline, const std::string& replaced);

  // Fills `buffer` with the keys of the removals from number `first` on, and returns how many.
  std::size_t read_removed(const Store& store, std::uint64_t first, const StoreTotals& now,
                           std::span<Key> buffer) const;

  void forget_baselines() noexcept { baselines_ = {}; }

 private:
  std::array<std::optional<Baseline>, 8> baselines_;  // The latest first.
  std::size_t log_size_ = 0;
  std::uint64_t log_start_ = 0;
};

}  // namespace keyrow
