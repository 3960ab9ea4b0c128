// One table on the CPU: an index and the rows that it points to.
#pragma once

#include <atomic>
#include <cstddef>
#include <optional>

#include "backend/backend.h"
#include "base/buffer.h"
#include "cpu/kernels.h"
#include "cpu/key_index.h"
#include "cpu/row_storage.h"

namespace keyrow::cpu {

// A list of rows with the run of zeros at its end that kernels read ahead into.
Buffer<RowId> row_list(std::size_t count);

class CpuStore final : public Store {
 public:
  CpuStore(const TableOptions& options, const math::InitialRule& initial);

  TableStats stats() const override;
  std::vector<Key> sorted_keys() const override;
  void contains(IntView keys, std::span<bool> found) const override;
  void get(IntView keys, MatrixView<float> rows) const override;
  void set(IntView keys, MatrixView<const float> rows) override;
  std::size_t erase(IntView keys) override;
  void reserve_state(const StateLayout& layout) override { rows_.reserve_state(layout); }
  void reset_state(const StateLayout& layout) noexcept override { rows_.reset_state(layout); }

  std::size_t dim() const { return dim_; }
  const std::optional<Key>& padding() const { return padding_; }
  const math::InitialRule& initial() const { return initial_; }
  const RowStorage& rows() const { return rows_; }

  // Writes each key's row, or kNoRow, on this thread. Returns the number of misses, padding aside.
  std::size_t find(IntView keys, RowId* ids) const;

  // Spends on unfinished growth a small share of the time that a lookup of `ids` takes.
  void keep_growing(std::size_t ids) noexcept { index_.keep_growing(ids / 16 + 1); }

  void count_misses(std::size_t count) const {
    misses_.fetch_add(count, std::memory_order_relaxed);
  }

 private:
  friend class Insertion;

  // Like find(), on all threads.
  Buffer<RowId> find_all(IntView keys, std::size_t* misses = nullptr) const;

  std::size_t dim_;
  std::optional<Key> padding_;
  math::InitialRule initial_;
  KeyIndex index_;
  RowStorage rows_;
  std::uint64_t inserts_ = 0;
  mutable std::atomic<std::uint64_t> misses_ = 0;
};

}  // namespace keyrow::cpu
