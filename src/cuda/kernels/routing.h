// Routes a batch's distinct keys to their ranks, and reads the rows that come back.
#pragma once

#include "cuda/kernels/atomics.h"
#include "cuda/kernels/gradients.h"
#include "cuda/tasks/routing.h"

namespace keyrow::gpu {

KEYROW_INLINE void run(const ReadKeys& task, std::size_t entry) {
  const FeatureEntries& feature = task.features.of(entry);
  task.keys[entry] = task.given[feature.first_key + (entry - feature.first)];
}

// Which slot a key gets differs from run to run, but the entry that is left in it does not.
KEYROW_INLINE void run(const ClaimKeys& task, std::size_t entry) {
  const GroupEntries& group = task.groups.of(entry);
  const Key key = task.keys[entry];
  if (group.has_padding && key == group.padding) {
    task.slot_of[entry] = kNoSlot;
    return;
  }
  const auto claim = static_cast<std::uint32_t>(entry + 1);
  const auto first = static_cast<std::uint32_t>(2 * group.first);
  const std::uint32_t size = 2 * group.count;
  auto at = static_cast<std::uint32_t>((mix64(key) >> 32) * size >> 32);
  for (;; at = at + 1 < size ? at + 1 : 0) {
    const auto slot = atomic(task.slots[first + at]);
    std::uint32_t held = slot.load(kRelaxed);
    if (held == 0 && slot.compare_exchange_strong(held, claim, kRelaxed)) break;
    if (task.keys[held - 1] != key) continue;
    if (claim < held) slot.fetch_min(claim, kRelaxed);
    break;
  }
  task.slot_of[entry] = first + at;
  if (!group.counts) return;
  const Peers peers(task.uses + first + at);
  if (peers.leads()) atomic(task.uses[first + at]).fetch_add(peers.count(), kRelaxed);
}

KEYROW_INLINE void run(const LabelKeys& task, std::size_t entry) {
  const std::uint32_t slot = task.slot_of[entry];
  std::uint32_t label = task.label_count;
  if (slot != kNoSlot && task.slots[slot] == entry + 1) {
    const GroupEntries& group = task.groups.of(entry);
    label = group.placement.owner_of(task.keys[entry]) * task.groups.count +
            static_cast<std::uint32_t>(&group - task.groups.items);
  }
  task.labels[entry] = label;
  task.order[entry] = static_cast<std::uint32_t>(entry);
}

KEYROW_INLINE void run(const FindLabels& task, std::size_t label) {
  std::uint32_t low = 0;
  for (std::uint32_t high = task.count; low < high;) {
    const std::uint32_t middle = low + (high - low) / 2;
    if (task.labels[middle] < label) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  task.starts[label] = low;
}

KEYROW_INLINE void run(const WriteKeys& task, std::size_t sorted) {
  const LabelPlace& place = task.places[task.labels[sorted]];
  const std::uint32_t number = static_cast<std::uint32_t>(sorted) - place.start;
  const std::uint32_t entry = task.order[sorted];
  const std::uint32_t slot = task.slot_of[entry];
  place.keys[number] = task.keys[entry];
  if (place.repeats != nullptr) place.repeats[number] = task.uses[slot] - 1;
  task.slots[slot] = place.row + number;
}

KEYROW_INLINE void run(const NumberIds& task, std::size_t entry) {
  const std::uint32_t slot = task.slot_of[entry];
  task.ids[entry] = slot != kNoSlot ? task.slots[slot] : kNoRow;
}

KEYROW_INLINE void run(const ReadRepeats& task, std::size_t thread) {
  const RepeatedKeys& keys = task.runs.of(thread);
  keys.repeats[thread - keys.first] = static_cast<std::uint32_t>(keys.given[thread - keys.first]);
}

// It first asks for several rows, and only then uses them.
template <int kCount>
KEYROW_INLINE void add_fetched(const PoolFetched& task, const FetchedFeature& feature,
                               std::uint32_t i, std::uint32_t column, Quad<float>& sum) {
  RowId rows[kCount];
  Quad<float> quads[kCount];
  KEYROW_UNROLL
  for (int r = 0; r < kCount; ++r) rows[r] = feature.ids[i + r - feature.bags.first];
  KEYROW_UNROLL
  for (int r = 0; r < kCount; ++r) {
    const float* row = task.rows + std::size_t{rows[r]} * feature.dim;
    quads[r] = feature.aligned ? load(row + column) : load_within(row, column, feature.dim);
  }
  KEYROW_UNROLL
  for (int r = 0; r < kCount; ++r) {
    // Padding may carry an infinite weight, and must still add nothing.
    const bool weighs = task.weights != nullptr && rows[r] != kNoRow;
    add_scaled(sum, quads[r], weighs ? task.weights[i + r] : 1);
  }
}

KEYROW_INLINE void run(const PoolFetched& task, std::size_t thread) {
  const FetchedFeature feature = task.features.of(thread);
  const Lane lane(thread - feature.first, feature.shift);
  const auto bag = static_cast<std::uint32_t>(lane.item);
  const std::uint32_t begin = feature.bags.start(bag);
  const std::uint32_t end = feature.bags.start(bag + 1);
  float scale = 1;
  if (feature.scales != nullptr) {
    std::uint32_t count = 0;
    for (std::uint32_t i = begin; i < end; ++i)
      count += feature.ids[i - feature.bags.first] != kNoRow ? 1 : 0;
    scale = 1.0F / static_cast<float>(count > 0 ? count : 1);
    if (lane.column == 0) feature.scales[bag] = scale;
  }
  float* output = feature.output + bag * feature.stride;
  for (std::uint32_t column = lane.column; column < feature.dim; column += lane.step) {
    Quad<float> sum = {};
    std::uint32_t i = begin;
    for (; i + 4 <= end; i += 4) add_fetched<4>(task, feature, i, column, sum);
    for (; i < end; ++i) add_fetched<1>(task, feature, i, column, sum);
    KEYROW_UNROLL
    for (float& element : sum.at) element *= scale;
    feature.aligned ? store(output + column, sum) : store_within(output, column, feature.dim, sum);
  }
}

KEYROW_INLINE float partial_sum(const AddFetchedWeightGradients& task, const Lane& lane, Dot& dot) {
  const Source& source = task.source;
  const RowId row = source.ids[lane.item];
  if (row == kNoRow) return 0;
  dot = {true, bag_of(source.bags, static_cast<std::uint32_t>(lane.item))};
  const std::uint32_t dim = task.rows.dim;
  const float* values = static_cast<const float*>(task.rows.values) + std::size_t{row} * dim;
  const float* gradient = source.gradient + dot.bag * source.stride;
  float sum = 0;
  for (std::uint32_t column = lane.column; column < dim; column += lane.step) {
    for (std::uint32_t c = column; c < column + 4 && c < dim; ++c) sum += values[c] * gradient[c];
  }
  return sum;
}

}  // namespace keyrow::gpu
