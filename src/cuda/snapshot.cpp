// GpuStore's calls that copy a whole table to the host and back.
#include <algorithm>

#include "cuda/by_key.h"
#include "cuda/store.h"

namespace keyrow::gpu {
namespace {

template <class View>
std::span<const Key> keys_of(const Call& call, const KeySet& set, Owned<View>& owner) {
  set.settle(call);
  const std::span<Key> keys = owner.template allocate<Key>(set.size_bound());
  read_sorted_keys(call, set, keys);
  return keys;
}

template <class T, class View>
std::span<const T> part_of(const Call& call, const TableView& table, std::span<const Key> keys,
                           RowPart part, std::size_t width, Owned<View>& owner) {
  const std::span<T> items = owner.template allocate<T>(keys.size() * width);
  read_rows<T>(call, table, keys, part, {items.data(), keys.size(), width});
  return items;
}

}  // namespace

Owned<Snapshot> GpuStore::snapshot() const {
  const Call call(context_, "save");
  Owned<Snapshot> result;
  Snapshot& snapshot = result.view;
  snapshot.counters = stats(call);
  call.raise_fault();
  snapshot.keys = keys_of(call, keys_, result);
  const std::size_t row_bytes = options_.dim * element_bytes(options_.dtype);
  snapshot.rows =
      part_of<std::byte>(call, view(), snapshot.keys, RowPart::kStored, row_bytes, result);
  if (evicts()) {
    snapshot.usage = part_of<KeyUsage>(call, view(), snapshot.keys, RowPart::kUsage, 1, result);
  }
  if (waiting_) {
    const std::span<const Key> keys = keys_of(call, *waiting_, result);
    snapshot.waiting = part_of<KeyUsage>(call, waiting_view(), keys, RowPart::kUsage, 1, result);
  }
  return result;
}

void GpuStore::restore(const Snapshot& snapshot, const TableOptions& /*options*/,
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
  const std::size_t row_bytes = options_.dim * element_bytes(options_.dtype);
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
    waiting_->settle(call);
  }

  most_count = 0;
  horizon = keys_.clock;
  for (const std::span<const KeyUsage> list : {snapshot.usage, snapshot.waiting}) {
    for (const KeyUsage& item : list) {
      most_count = std::max<std::uint64_t>(most_count, item.count);
      horizon = std::min(horizon, keys_.clock - std::min<std::uint64_t>(item.age, kOldestAge));
    }
  }
  const Tally tally = keys_.settle(call);
  restored_ = {.inserts = snapshot.counters.inserts - tally.inserts,
               .evictions = snapshot.counters.evictions - tally.evictions,
               .misses = snapshot.counters.misses - tally.misses};
}

Owned<StateSnapshot> GpuStore::state_snapshot() const {
  Owned<StateSnapshot> result;
  if (layout_.width == 0) return result;
  const Call call(context_, "save");
  StateSnapshot& snapshot = result.view;
  snapshot.keys = keys_of(call, keys_, result);
  snapshot.values =
      part_of<float>(call, view(), snapshot.keys, RowPart::kState, layout_.width, result);
  return result;
}

void GpuStore::restore_state(const StateSnapshot& snapshot, const StateLayout& layout) {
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
  keys_.settle(call);
}

}  // namespace keyrow::gpu
