// Reading and writing members by key, outside of training.
#pragma once

#include <initializer_list>
#include <span>

#include "cuda/key_set.h"
#include "cuda/staging.h"
#include "cuda/tasks/rows.h"
#include "cuda/tasks/search.h"

namespace keyrow::gpu {

// `keys` is host memory, of exactly the set's size.
void read_sorted_keys(const Call& call, const KeySet& set, std::span<Key> keys);

template <class T>
void read_rows(const Call& call, const TableView& table, IntView keys, RowPart part,
               MatrixView<T> rows) {
  const auto staged = StagedInts::sliced(call, keys, rows.columns * sizeof(T));
  const StagedOutput<T> output(call, rows, staged.slice_size());
  const int shift = lane_shift(table.rows.dim);
  const std::size_t stride =
      output.stride() / (part == RowPart::kStored ? element_bytes(table.rows.dtype) : 1);
  staged.for_each([&](std::size_t first, std::size_t count, Ints slice) {
    call.launch(count << shift, ReadRows{{table, slice, part, stride, shift}, output.slice(first)});
    output.deliver(first, count);
  });
}

// Gives a row to each of up to `max_keys` keys of `misses` that lacks one.
void insert_misses(const Call& call, const TableView* tables, List<Miss> misses,
                   std::size_t max_keys, int shift, RowId* ids = nullptr,
                   const std::uint64_t* counts = nullptr);

// Holds all the memory that writing up to `max_keys` keys at a time needs.
class Writer {
 public:
  struct Part {
    RowPart part;
    const void* data;  // On the GPU. If null, the part stays, or a Usage starts afresh.
    std::size_t stride;
  };

  Writer(const Call& call, std::size_t max_keys);

  // Inserts the keys that are new, for which there must be room, and writes these parts of all.
  // With kValues, state that is not finite starts afresh.
  void write(const TableView& table, Ints keys, std::size_t count,
             std::initializer_list<Part> parts) const;

 private:
  const Call& call_;
  Buffer<TableView> table_;
  Buffer<Search> search_;
  Buffer<std::uint64_t> counters_;
  Buffer<RowId> ids_;
  Buffer<Miss> misses_;
};

}  // namespace keyrow::gpu
