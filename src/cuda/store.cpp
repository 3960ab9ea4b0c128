#include "cuda/store.h"

#include <array>

#include "base/error.h"
#include "base/memory_check.h"
#include "base/parallel.h"
#include "cuda/by_key.h"
#include "cuda/tasks/members.h"
#include "cuda/tasks/rows.h"
#include "cuda/tasks/transfer.h"

namespace keyrow::gpu {
namespace {

struct Missing {
  std::uint64_t count;
  std::uint64_t first_padding;
};

Missing count_missing(const Call& call, const TableView& table, Ints keys, std::size_t count) {
  const Buffer<std::uint64_t> result = call.zeros<std::uint64_t>(2);
  call.launch(count, CountMissing{table, keys, result.data(), result.data() + 1});
  return call.read(reinterpret_cast<const Missing*>(result.data()));
}

void check_values(const Call& call, Ints keys, MatrixView<const float> rows, RowType dtype) {
  const Buffer<std::uint64_t> result = call.zeros<std::uint64_t>(1);
  call.launch(rows.rows * rows.columns,
              FindBadValue{rows.data, rows.columns, rows.stride, dtype, result.data()});
  const std::uint64_t found = call.read(result.data());
  if (found == 0) return;
  const std::size_t row = ~found / rows.columns;
  const std::size_t column = ~found % rows.columns;
  const Key key = keys.wide ? call.read(static_cast<const std::int64_t*>(keys.data) + row)
                            : call.read(static_cast<const std::int32_t*>(keys.data) + row);
  report_bad_value(key, column, call.read(rows.data + row * rows.stride + column), dtype);
}

}  // namespace

GpuStore::GpuStore(const Call& call, const TableOptions& options, const math::InitialRule& initial)
    : context_(call.context()),
      options_(options),
      initial_(initial),
      pitch_(round_up(options.dim, 4)),
      keys_(call, evicts()),
      values_(context_),
      state_(context_) {
  values_.reserve(call, pitch_ * element_bytes(options.dtype));
  if (options.min_count > 1) waiting_.emplace(call, /*keeps_usage=*/true);
  horizon = keys_.clock;
}

std::uint32_t GpuStore::state_pitch(const StateLayout& layout) const {
  return layout.width == 1 && options_.dim > 1 ? 1 : layout.width / options_.dim * pitch_;
}

TableView GpuStore::view() const {
  return {.keys = keys_.view(),
          .rows = {.values = values_.data<void>(),
                   .state = state_.data<float>(),
                   .dim = static_cast<std::uint32_t>(options_.dim),
                   .pitch = pitch_,
                   .state_pitch = state_pitch(layout_),
                   .initial_state = layout_.initial,
                   .dtype = options_.dtype},
          .initial = initial_,
          .padding = options_.padding_idx.value_or(0),
          .has_padding = options_.padding_idx.has_value()};
}

TableView GpuStore::waiting_view() const {
  TableView view = {};
  if (waiting_) view.keys = waiting_->view();
  return view;
}

void GpuStore::reserve(const Call& call, std::size_t count, Headroom headroom) {
  const std::array columns = {Column{&values_, pitch_ * element_bytes(options_.dtype)},
                              Column{&state_, state_pitch(layout_) * sizeof(float)}};
  keys_.reserve(call, count, headroom, columns);
}

void GpuStore::reserve_missing(const Call& call, const StagedInts& keys) {
  std::size_t total = 0;
  keys.for_each([&](std::size_t first, std::size_t count, Ints slice) {
    const Missing missing = count_missing(call, view(), slice, count);
    if (missing.first_padding != 0) {
      fail(call.operation(), "keys[", first + ~missing.first_padding, "] = ", view().padding,
           " is the table's padding_idx, which has no row");
    }
    total += missing.count;
  });
  keys_.read_counters(call);
  try {
    // Many small calls should not each map memory and rebuild the index.
    const bool small = total < keys_.capacity() / 8;
    reserve(call, total, small ? Headroom::kForNextCall : Headroom::kNone);
  } catch (const std::bad_alloc&) {
    reserve(call, total, Headroom::kNone);
  }
}

TableStats GpuStore::stats() const { return stats(keys_.read_counters(Call(context_, "stats"))); }

TableStats GpuStore::stats(const Counters& counters) const {
  return {.rows = counters.inserts - counters.removals,
          .bytes = keys_.bytes() + values_.capacity() + state_.capacity() +
                   (waiting_ ? waiting_->bytes() : 0),
          .inserts = counters.inserts + restored_.inserts,
          .evictions = counters.evictions + restored_.evictions,
          .misses = counters.misses + restored_.misses,
          .skipped_updates = counters.skipped_updates};
}

std::uint64_t GpuStore::known_skipped_updates() const { return keys_.known_skipped_updates(); }

std::vector<Key> GpuStore::sorted_keys() const {
  const Call call(context_, "keys");
  keys_.read_counters(call);
  expect_memory(keys_.size_bound() * sizeof(Key));
  std::vector<Key> keys(keys_.size_bound());
  read_sorted_keys(call, keys_, keys);
  return keys;
}

void GpuStore::contains(IntView keys, std::span<bool> found) const {
  const Call call(context_, "contains");
  const auto staged = StagedInts::sliced(call, keys, 1);
  const StagedOutput<bool> output(call, {found.data(), found.size(), 1}, staged.slice_size());
  staged.for_each([&](std::size_t first, std::size_t count, Ints slice) {
    call.launch(count, ContainsKeys{keys_.view(), slice, output.slice(first)});
    output.deliver(first, count);
  });
}

void GpuStore::get(IntView keys, MatrixView<float> rows) const {
  read_rows(Call(context_, "get"), view(), keys, RowPart::kValues, rows);
}

void GpuStore::set(IntView keys, MatrixView<const float> rows) {
  const Call call(context_, "set");
  const auto staged = StagedInts::sliced(call, keys, std::max(rows.stride, rows.columns) * 4);
  const StagedInput<float> values(call, rows, staged.slice_size());
  const Writer writer(call, staged.slice_size());
  staged.for_each([&](std::size_t first, std::size_t count, Ints slice) {
    check_values(call, slice, {values.slice(first, count), count, rows.columns, rows.stride},
                 options_.dtype);
  });
  reserve_missing(call, staged);
  staged.for_each([&](std::size_t first, std::size_t count, Ints slice) {
    writer.write(view(), slice, count,
                 {{RowPart::kValues, values.slice(first, count), rows.stride}});
    if (waiting_) call.launch(count, EraseKeys{waiting_->view(), slice});
  });
  keys_.read_counters(call);
}

std::size_t GpuStore::erase(IntView keys) {
  const Call call(context_, "erase");
  const auto staged = StagedInts::sliced(call, keys, 0);
  const std::uint64_t before = keys_.read_counters(call).removals;
  ++keys_.epoch;
  staged.for_each([&](std::size_t /*first*/, std::size_t count, Ints slice) {
    call.launch(count, EraseKeys{keys_.view(), slice});
    if (waiting_) call.launch(count, EraseKeys{waiting_->view(), slice});
  });
  return keys_.read_counters(call).removals - before;
}

std::function<void()> GpuStore::prepare_state(const StateLayout& layout) {
  const Call call(context_, "optimizer");
  const std::size_t floats = (keys_.capacity() + 1) * state_pitch(layout);
  auto state = std::make_shared<Array>(context_);
  state->reserve(call, floats * sizeof(float));
  if (layout.initial != 0) call.launch(floats, FillFloats{state->data<float>(), layout.initial});
  return [this, layout, state] {
    state_.swap(*state);
    layout_ = layout;
  };
}

void reserve(const Call& call, std::span<const InsertRequest> inserts) {
  const auto reserve_for = [&](GpuStore& store, std::size_t count, Headroom headroom) {
    store.reserve(call, count, headroom);
    if (store.waiting() != nullptr) store.waiting()->reserve(call, count, headroom);
  };
  try {
    for (const auto& [store, runs] : inserts) {
      std::size_t ids = 0;
      for (const InsertRequest::Run& run : runs) ids += run.count;
      reserve_for(*store, ids, Headroom::kForNextCall);
    }
  } catch (const std::bad_alloc&) {
    for (const auto& [store, runs] : inserts) {
      std::size_t missing = 0;
      for (const auto& [keys, count] : runs) {
        missing += count_missing(call, store->view(), keys, count).count;
      }
      store->keys().read_counters(call);
      if (store->waiting() != nullptr) store->waiting()->read_counters(call);
      reserve_for(*store, missing, Headroom::kNone);
    }
  }
}

}  // namespace keyrow::gpu
