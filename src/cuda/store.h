// One table on a GPU: its keys, their rows, and the keys that wait for one.
#pragma once

#include <optional>
#include <vector>

#include "backend/backend.h"
#include "cuda/key_set.h"
#include "cuda/staging.h"

namespace keyrow::gpu {

class GpuStore final : public Store {
 public:
  GpuStore(const Call& call, const TableOptions& options, const math::InitialRule& initial);

  TableStats stats() const override;
  std::uint64_t known_skipped_updates() const override;
  std::vector<Key> sorted_keys() const override;
  void contains(IntView keys, std::span<bool> found) const override;
  void get(IntView keys, MatrixView<float> rows) const override;
  void set(IntView keys, MatrixView<const float> rows) override;
  std::size_t erase(IntView keys) override;
  std::function<void()> prepare_state(const StateLayout& layout) override;
  void restore(const TableSnapshot& snapshot, const TableOptions& options,
               const math::InitialRule& initial) override;
  void restore_state(const OptimizerSnapshot& snapshot, const StateLayout& layout) override;
  StoreTotals totals() const override;
  std::size_t list_keys(KeyKind key_kind, std::uint8_t saved_bits, std::uint64_t& cursor,
                        std::span<Key> buffer) const override;
  void read(KeyKind key_kind, Field field, std::span<const Key> keys, void* to) const override;
  void expect_rows(std::size_t count) override;
  void put(const Slice& slice) override;
  void finish_loading(const TableStats& counters) override;
  std::uint64_t track(std::size_t log_size) override;
  void mark_saved(std::uint8_t bit) override;
  void read_removed(std::size_t place, std::span<Key> keys) const override;

  const TableOptions& options() const { return options_; }
  bool evicts() const { return keyrow::evicts(options_); }
  KeySet& keys() { return keys_; }
  const KeySet& keys() const { return keys_; }
  KeySet* waiting() { return waiting_ ? &*waiting_ : nullptr; }
  bool has_admission() const { return waiting_.has_value(); }

  // Valid until the next reserve(). Without waiting keys, the second is all zeros.
  TableView view() const;
  TableView waiting_view() const;

  void reserve(const Call& call, std::size_t count, Headroom headroom);

  // Over rows and waiting keys: no count is higher, and no last use earlier. They tell eviction
  // which bytes of a rank it can skip.
  std::uint64_t max_count = 0;
  std::uint64_t horizon;

 private:
  std::uint32_t state_pitch(const StateLayout& layout) const;
  TableStats stats(const Counters& counters) const;
  void note_usage(std::span<const KeyUsage> usage);
  void set_counters(const Call& call, const TableStats& counters);

  // Makes exact room for the keys that have no row. The padding key is an error.
  void reserve_missing(const Call& call, const StagedInts& keys);

  Context& context_;
  TableOptions options_;
  math::InitialRule initial_;
  std::uint32_t pitch_;
  StateLayout layout_;
  KeySet keys_;
  Array values_;
  Array state_;
  std::optional<KeySet> waiting_;
  TableStats restored_;  // What a snapshot's counters add to those on the GPU.
};

// The ids that a call may give rows to in one table.
struct InsertRequest {
  struct Run {
    Ints keys;
    std::size_t count;
  };

  GpuStore* store;
  std::vector<Run> runs;
};

// Reserves for all ids, which the host can count without waiting. If memory is too short for that,
// it waits, and reserves for those that have no row.
void reserve(const Call& call, std::span<const InsertRequest> inserts);

}  // namespace keyrow::gpu
