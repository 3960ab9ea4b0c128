// One table on the CPU: an index and the rows that it points to.
#pragma once

#include <atomic>
#include <cstddef>
#include <optional>

#include "backend/backend.h"
#include "base/buffer.h"
#include "cpu/change_log.h"
#include "cpu/kernels.h"
#include "cpu/key_index.h"
#include "cpu/retention.h"
#include "cpu/row_storage.h"

namespace keyrow::cpu {

// A list of rows with the run of zeros at its end that kernels read ahead into.
Buffer<RowId> row_list(std::size_t count);

class CpuStore final : public Store {
 public:
  CpuStore(const TableOptions& options, const math::InitialRule& initial);

  TableStats stats() const override;
  std::uint64_t known_skipped_updates() const override;
  std::vector<Key> sorted_keys() const override;
  void contains(IntView keys, std::span<bool> found) const override;
  void get(IntView keys, MatrixView<float> rows) const override;
  void set(IntView keys, MatrixView<const float> rows) override;
  std::size_t erase(IntView keys) override;
  std::function<void()> prepare_state(const StateLayout& layout) override {
    rows_.reserve_state(layout);
    return [this, layout] { rows_.reset_state(layout); };
  }
  void restore(const TableSnapshot& snapshot, const TableOptions& options,
               const math::InitialRule& initial) override;
  void restore_state(const OptimizerSnapshot& snapshot, const StateLayout& layout) override;
  StoreTotals totals() const override;
  std::size_t list_keys(KeyKind key_kind, std::uint8_t saved_bits, std::uint64_t& cursor,
                        std::span<Key> buffer) const override;
  void read(KeyKind key_kind, Field field, std::span<const Key> keys, void* to) const override;
  void expect_rows(std::size_t count) override;
  void put(const Slice& slice) override;
  Appender appender(std::size_t count) override;
  std::string_view loaded(Field field) const override;
  void finish_loading(const TableStats& counters) override;
  std::uint64_t track(std::size_t log_size) override;
  void mark_saved(std::uint8_t bit) override;
  void read_removed(std::size_t place, std::span<Key> keys) const override;

  std::size_t dim() const { return dim_; }
  const std::optional<Key>& padding() const { return padding_; }
  const math::InitialRule& initial() const { return initial_; }
  const RowStorage& rows() const { return rows_; }
  const IndexView& index() const { return index_.view(); }
  const ChangeLog& changes() const { return changes_; }
  Retention* retention() const { return retention_.get(); }
  bool has_admission() const { return retention_ && retention_->waiting; }

  // Writes each key's row, or kNoRow, on this thread. Returns the number of misses, padding aside.
  std::size_t find(IntView keys, RowId* ids) const;
  RowId find(Key key) const { return index_.find(key); }

  // Inserting up to `count` keys takes these two calls first; see KeyIndex.
  void reserve(std::size_t count);
  void prepare_inserts(std::size_t count) noexcept { index_.prepare_inserts(count); }

  struct Inserted {
    RowId row;
    bool is_new;  // If so, its values and state are the caller's to fill.
  };
  Inserted insert(Key key, std::uint64_t count = 0) noexcept {
    return insert(index().home(key), key, count);
  }
  Inserted insert(IndexLine* home, Key key, std::uint64_t count = 0) noexcept {
    const RowId spare = rows_.next();
    const RowId row = index_.insert(home, key, spare);
    if (row != spare) return {row, false};
    rows_.take(key);
    changes_.note_change(row);
    ++inserts_;
    if (retention_ && retention_->rows) {
      prefetch_line(&(*retention_->rows)[rows_.soon()]);
      retention_->rows->add({key, row}, count, retention_->clock);
    }
    if (has_admission()) retention_->waiting->forget(key);
    return {row, true};
  }

  // Removing rows takes this call first, after any reserve().
  void reserve_removals() { rows_.reserve_releases(); }
  void evict() noexcept;

  // A half-grown index is slower to search, so lookups of existing keys also advance its growth,
  // though by less than inserts do.
  void keep_growing(std::size_t found) noexcept { index_.keep_growing(found / 2 + 1); }

  void count_misses(std::size_t count) const {
    misses_.fetch_add(count, std::memory_order_relaxed);
  }

  void count_skipped(std::size_t count) const {
    skipped_.fetch_add(count, std::memory_order_relaxed);
  }

 private:
  // Like find(), on all threads.
  Buffer<RowId> find_all(IntView keys, std::size_t* misses = nullptr) const;
  Buffer<RowId> find_or_insert(IntView keys, bool fills_rows = true);
  void append(const Slice& slice, const FieldReader& rows, const FieldReader& state);
  void put_usage(const Buffer<RowId>& ids, std::span<const KeyUsage> usage);
  void release(Key key, RowId row) noexcept;
  void remove(IntView keys) noexcept;

  std::size_t dim_;
  std::optional<Key> padding_;
  math::InitialRule initial_;
  KeyIndex index_;
  RowStorage rows_;
  ChangeLog changes_;
  std::unique_ptr<Retention> retention_;
  std::size_t expected_rows_ = 0;
  std::uint64_t inserts_ = 0;
  std::uint64_t evictions_ = 0;
  mutable std::atomic<std::uint64_t> misses_ = 0;
  mutable std::atomic<std::uint64_t> skipped_ = 0;
};

}  // namespace keyrow::cpu
