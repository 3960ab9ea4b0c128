// CpuStore's quick way to load rows. New keys get the rows at the end, in order, so those can be
// read from the files while another thread is still inserting the keys.
#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/parallel.h"
#include "cpu/store.h"

namespace keyrow::cpu {
namespace {

struct Read {
  const FieldReader* reader;
  std::uint64_t offset;
  std::span<char> bytes;
};

// One for each huge page, so that no two threads fault in the same.
void add_reads(std::vector<Read>& reads, const FieldReader& reader, void* first, std::size_t size) {
  for (std::size_t at = 0; at < size; at += reads.back().bytes.size()) {
    char* to = static_cast<char*>(first) + at;
    const std::size_t room =
        Region::kHugePage - reinterpret_cast<std::uintptr_t>(to) % Region::kHugePage;
    reads.push_back({&reader, at, {to, std::min(room, size - at)}});
  }
}

// Keys are hashed in a loop of their own, where no load has to wait for a store.
void insert_all(CpuStore& store, std::span<const Key> keys, RowId* ids) {
  const IndexView index = store.index();
  std::array<IndexLine*, 1024> homes;
  for (std::size_t at = 0; at < keys.size(); at += homes.size()) {
    const std::size_t size = std::min(homes.size(), keys.size() - at);
    for (std::size_t i = 0; i < size; ++i) homes[i] = index.home(keys[at + i]);
    for (std::size_t i = 0; i < size + kNearAhead; ++i) {
      if (i < size) prefetch(homes[i], 2 * sizeof(IndexLine), false);
      if (i < kNearAhead) continue;
      const std::size_t k = i - kNearAhead;
      ids[at + k] = store.insert(homes[k], keys[at + k]).row;
    }
  }
}

}  // namespace

Appender CpuStore::appender(std::size_t count) {
  if (rows_.releases() > 0 || index_.size() + count > expected_rows_) return nullptr;
  return std::bind_front(&CpuStore::append, this);
}

std::string_view CpuStore::loaded(Field field) const {
  const std::size_t count = index_.size();
  const std::size_t first = rows_.end() - count;
  if (field == Field::kRow)
    return {reinterpret_cast<const char*>(rows_.values_of(first)), count * rows_.row_bytes()};
  const RowsView view = rows_.view();
  return {reinterpret_cast<const char*>(view.state + first * view.state_width),
          count * view.state_width * sizeof(float)};
}

void CpuStore::append(const Slice& slice, const FieldReader& rows, const FieldReader& state) {
  const std::size_t count = slice.keys.size();
  const Buffer<RowId> ids(count);
  reserve(count);
  prepare_inserts(count);
  const RowsView view = rows_.view();
  const std::size_t first = rows_.end();
  const std::size_t width = view.state_width;
  std::vector<Read> reads;
  add_reads(reads, rows, rows_.values_of(first), count * rows_.row_bytes());
  if (state) add_reads(reads, state, view.state + first * width, count * width * sizeof(float));
  if (!state) std::fill_n(view.state + first * width, count * width, view.initial_state);
  parallel_for(1 + reads.size(), threads_for(count * rows_.row_bytes(), 1 << 18),
               [&](std::size_t task, int /*worker*/) {
                 if (task == 0) return insert_all(*this, slice.keys, ids.data());
                 const Read& read = reads[task - 1];
                 (*read.reader)(read.offset, read.bytes);
               });
  // A key that had a row already has kept it, and the later keys have moved up.
  for (std::size_t i = 0; rows_.end() < first + count && i < count; ++i) {
    if (ids[i] == first + i) continue;
    std::memcpy(rows_.values_of(ids[i]), rows_.values_of(first + i), rows_.row_bytes());
    std::copy_n(view.state + (first + i) * width, width, view.state + ids[i] * width);
  }
  put_usage(ids, slice.usage);
}

}  // namespace keyrow::cpu
