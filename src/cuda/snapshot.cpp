// GpuStore's calls that copy a table to the host and back.
#include <algorithm>

#include "cuda/by_key.h"
#include "cuda/store.h"
#include "cuda/tasks/members.h"
#include "cuda/tasks/rows.h"
#include "cuda/tasks/transfer.h"

namespace keyrow::gpu {

StoreTotals GpuStore::totals() const {
  const Call call(context_, "save");
  const Counters current = keys_.read_counters(call);
  if (waiting_) waiting_->read_counters(call);
  call.raise_fault();
  return {stats(current), waiting_ ? waiting_->size_bound() : 0, current.removals, keys_.clock};
}

std::size_t GpuStore::list_keys(KeyKind key_kind, std::uint8_t saved_bits, std::uint64_t& cursor,
                                std::span<Key> buffer) const {
  if (key_kind == KeyKind::kWaiting && !waiting_) return 0;
  const KeySet& set = key_kind == KeyKind::kRows ? keys_ : *waiting_;
  const Call call(context_, "save");
  const Buffer<Key> keys = call.buffer<Key>(std::min(buffer.size(), set.capacity()));
  const Buffer<std::uint64_t> size = call.zeros<std::uint64_t>(1);
  std::size_t count = 0;
  while (cursor < set.capacity() && count + kMinListBuffer <= buffer.size()) {
    const std::size_t rows = std::min(buffer.size() - count, set.capacity() - cursor);
    call.launch(rows, ListKeys{set.view(), {keys.data(), size.data()}, cursor, saved_bits});
    cursor += rows;
    count = call.read(size.data());
  }
  call.copy(buffer.data(), keys.data(), count * sizeof(Key));
  return count;
}

void GpuStore::read(KeyKind key_kind, Field field, std::span<const Key> keys, void* to) const {
  const Call call(context_, "save");
  const TableView table = key_kind == KeyKind::kRows ? view() : waiting_view();
  const auto as = [&]<class T>(T* items, RowPart part, std::size_t width) {
    read_rows<T>(call, table, keys, part, {items, keys.size(), width});
  };
  if (field == Field::kState) return as(static_cast<float*>(to), RowPart::kState, layout_.width);
  if (field == Field::kUsage) return as(static_cast<KeyUsage*>(to), RowPart::kUsage, 1);
  as(static_cast<std::byte*>(to), RowPart::kStored, row_bytes_of(options_));
}

void GpuStore::expect_rows(std::size_t count) {
  const Call call(context_, "load");
  reserve(call, count, Headroom::kNone);
  keys_.read_counters(call);
}

void GpuStore::put(const Slice& slice) {
  const bool waits = slice.key_kind == KeyKind::kWaiting;
  if (waits && !waiting_) return;
  const Call call(context_, "load");
  const std::size_t count = slice.keys.size();
  const StagedInts keys(call, slice.keys);
  const StagedInput<std::byte> rows(call, {slice.rows.data(), 1, slice.rows.size()}, 1);
  const StagedInput<float> state(call, {slice.state.data(), 1, slice.state.size()}, 1);
  const StagedInput<KeyUsage> usage(call, {slice.usage.data(), 1, slice.usage.size()}, 1);
  const Writer writer(call, count);
  note_usage(slice.usage);
  if (waits) {
    waiting_->reserve(call, count, Headroom::kForNextCall);
    const Ints here = keys.all();
    writer.write(waiting_view(), here, count, {{RowPart::kUsage, usage.slice(0, 1), 1}});
    call.launch(count, ForgetAdmitted{view(), waiting_->view(), here});
    waiting_->read_counters(call);
    return;
  }
  reserve_missing(call, keys);
  const Writer::Part stored = {RowPart::kStored, rows.slice(0, 1), view().rows.dim};
  writer.write(view(), keys.all(), count,
               {stored,
                {RowPart::kState, state.slice(0, 1), layout_.width},
                {RowPart::kUsage, usage.slice(0, 1), 1}});
  keys_.read_counters(call);
}

void GpuStore::finish_loading(const TableStats& counters) {
  set_counters(Call(context_, "load"), counters);
}

void GpuStore::note_usage(std::span<const KeyUsage> usage) {
  keys_.victims = {};
  if (waiting_) waiting_->victims = {};
  for (const KeyUsage& item : usage) {
    max_count = std::max<std::uint64_t>(max_count, item.count);
    horizon = std::min(horizon, keys_.clock - std::min<std::uint64_t>(item.age, kOldestAge));
  }
}

void GpuStore::set_counters(const Call& call, const TableStats& counters) {
  const Counters current = keys_.read_counters(call);
  restored_ = {.inserts = counters.inserts - current.inserts,
               .evictions = counters.evictions - current.evictions,
               .misses = counters.misses - current.misses};
}

std::uint64_t GpuStore::track(std::size_t log_size) {
  const Call call(context_, "save");
  const std::uint64_t removals = keys_.read_counters(call).removals;
  keys_.track(call, log_size);
  return removals;
}

void GpuStore::mark_saved(std::uint8_t bit) {
  Call(context_, "save").launch(keys_.capacity(), MarkSaved{keys_.view(), bit});
}

void GpuStore::read_removed(std::size_t place, std::span<Key> keys) const {
  Call(context_, "save").copy(keys.data(), keys_.view().removed + place, keys.size_bytes());
}

void GpuStore::restore(const TableSnapshot& snapshot, const TableOptions& /*options*/,
                       const math::InitialRule& initial) {
  std::vector<KeyUsage> waiting;
  std::vector<Key> waiting_keys;
  for (const KeyUsage& usage : waiting_ ? snapshot.waiting : std::span<const KeyUsage>()) {
    if (usage.key == options_.padding_idx || std::ranges::binary_search(snapshot.keys, usage.key)) {
      continue;
    }
    waiting.push_back(usage);
    waiting_keys.push_back(usage.key);
  }

  const Call call(context_, "load");
  const std::size_t row_bytes = row_bytes_of(options_);
  const auto keys = StagedInts::sliced(call, snapshot.keys, row_bytes);
  const auto others = StagedInts::sliced(call, waiting_keys, sizeof(KeyUsage));
  const std::size_t size = keys.slice_size();
  const StagedInput<std::byte> rows(call, {snapshot.rows.data(), snapshot.keys.size(), row_bytes},
                                    size);
  const StagedInput<KeyUsage> usage(call, {snapshot.usage.data(), snapshot.usage.size(), 1}, size);
  const StagedInput<KeyUsage> counts(call, {waiting.data(), waiting.size(), 1},
                                     others.slice_size());
  const Writer writer(call, std::max(size, others.slice_size()));
  reserve_missing(call, keys);
  if (waiting_) waiting_->reserve(call, waiting.size(), Headroom::kNone);

  // Nothing from here on can fail.
  initial_ = initial;
  ++keys_.epoch;
  keys.for_each([&](std::size_t /*first*/, std::size_t count, Ints slice) {
    call.launch(count, MarkKeys{keys_.view(), slice, /*clear=*/false});
  });
  call.launch(keys_.capacity(), EraseUnmarked{keys_.view()});
  keys.for_each([&](std::size_t first, std::size_t count, Ints slice) {
    writer.write(
        view(), slice, count,
        {{RowPart::kStored, rows.slice(first, count), view().rows.dim},
         {RowPart::kUsage, snapshot.usage.empty() ? nullptr : usage.slice(first, count), 1}});
  });
  if (waiting_) {
    call.launch(waiting_->capacity(), EraseUnmarked{waiting_->view()});
    others.for_each([&](std::size_t first, std::size_t count, Ints slice) {
      writer.write(waiting_view(), slice, count,
                   {{RowPart::kUsage, counts.slice(first, count), 1}});
    });
    waiting_->read_counters(call);
  }

  max_count = 0;
  horizon = keys_.clock;
  note_usage(snapshot.usage);
  note_usage(snapshot.waiting);
  set_counters(call, snapshot.counters);
}

void GpuStore::restore_state(const OptimizerSnapshot& snapshot, const StateLayout& layout) {
  const Call call(context_, "load");
  const auto keys = StagedInts::sliced(call, snapshot.keys, layout.width * sizeof(float));
  const StagedInput<float> values(
      call, {snapshot.values.data(), snapshot.keys.size(), layout.width}, keys.slice_size());
  const Writer writer(call, keys.slice_size());
  reserve_missing(call, keys);

  layout_.initial = layout.initial;
  call.launch((keys_.capacity() + 1) * state_pitch(layout_),
              FillFloats{state_.data<float>(), layout.initial});
  keys.for_each([&](std::size_t first, std::size_t count, Ints slice) {
    writer.write(view(), slice, count,
                 {{RowPart::kState, values.slice(first, count), layout.width}});
    if (waiting_) call.launch(count, EraseKeys{waiting_->view(), slice});
  });
  keys_.read_counters(call);
}

}  // namespace keyrow::gpu
