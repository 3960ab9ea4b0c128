#include "cuda/by_key.h"

#include "cuda/tasks/members.h"
#include "cuda/tasks/rows.h"
#include "cuda/tasks/search.h"

namespace keyrow::gpu {

void read_sorted_keys(const Call& call, const KeySet& set, std::span<Key> keys) {
  if (keys.empty()) return;
  const auto count = static_cast<std::uint32_t>(keys.size());
  Array memory(call.context());  // Too large to be left in the pool.
  memory.reserve(call, 2 * keys.size_bytes());
  Key* halves = memory.data<Key>();
  const Buffer<std::uint64_t> size = call.zeros<std::uint64_t>(1);
  call.launch(set.capacity(), ListKeys{set.view(), {halves, size.data()}});
  std::size_t bytes = 0;
  platform::sort_keys(call.stream(), nullptr, bytes, halves, count);
  const Buffer<char> scratch = call.buffer<char>(bytes + 1);
  const std::size_t at = platform::sort_keys(call.stream(), scratch.data(), bytes, halves, count);
  call.copy(keys.data(), halves + at, keys.size_bytes());
}

void insert_misses(const Call& call, const TableView* tables, List<Miss> misses,
                   std::size_t max_keys, int shift, RowId* ids, const std::uint64_t* counts) {
  call.launch(max_keys, ClaimSlots{tables, misses, counts});
  call.launch(max_keys << shift, FinishInserts{tables, misses, ids, shift});
}

Writer::Writer(const Call& call, std::size_t max_keys)
    : call_(call),
      table_(call.buffer<TableView>(1)),
      search_(call.upload<Search>({{0, 0, nullptr, 0, OnMiss::kInsert}})),
      counters_(call.buffer<std::uint64_t>(2)),
      ids_(call.buffer<RowId>(max_keys)),
      misses_(call.buffer<Miss>(max_keys)) {}

void Writer::write(const TableView& table, Ints keys, std::size_t count,
                   std::initializer_list<Part> parts) const {
  const int shift = lane_shift(table.rows.dim);
  const List<Miss> misses = {misses_.data(), counters_.data() + 1};
  call_.write<TableView>(table_.data(), {&table, 1});
  call_.clear(counters_.data(), 2);
  call_.launch(
      count,
      FindRows{{search_.data(), 1}, table_.data(), keys, counters_.data(), ids_.data(), misses});
  insert_misses(call_, table_.data(), misses, count, shift);
  call_.launch(count, MarkKeys{table.keys, keys, /*clear=*/false});
  for (const auto& [part, data, stride] : parts) {
    if (part == RowPart::kUsage ? table.keys.usage == nullptr : data == nullptr) continue;
    call_.launch(count << shift, WriteRows{{table, keys, part, stride, shift}, data});
    if (part == RowPart::kValues && table.rows.state_pitch > 0) {
      call_.launch(count << shift, ResetBadState{table, keys, shift});
    }
  }
  call_.launch(count, MarkKeys{table.keys, keys, /*clear=*/true});
}

}  // namespace keyrow::gpu
