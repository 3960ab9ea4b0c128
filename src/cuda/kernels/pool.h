// Pools rows into the output.
#pragma once

#include "cuda/kernels/quads.h"
#include "cuda/kernels/set.h"
#include "cuda/tasks/pool.h"
#include "cuda/tasks/transfer.h"

namespace keyrow::gpu {

// One lane of one feature. Each loop first asks for several rows, and only then uses them.
template <class Element, bool kPreviews>
struct Pooler {
  const PoolRows<kPreviews>& task;
  const PoolFeature& feature;
  const TableView& table;
  Lane lane;

  KEYROW_INLINE void copy_rows() const {
    const std::uint32_t count = feature.bags.count;
    const std::uint32_t items = (count + kGatherRun - 1) / kGatherRun;
    const auto first = static_cast<std::uint32_t>(lane.item);
    if (first >= items) return;
    RowId rows[kGatherRun];
    KEYROW_UNROLL
    for (int r = 0; r < kGatherRun; ++r) {
      const std::uint32_t bag = first + r * items;
      rows[r] = bag < count ? feature.ids[bag] : kNoRow;
      if (bag < count && feature.scales != nullptr && lane.column == 0) feature.scales[bag] = 1;
    }
    for (std::uint32_t column = lane.column; column < table.rows.pitch; column += lane.step) {
      Quad<Element> quads[kGatherRun];
      KEYROW_UNROLL
      for (int r = 0; r < kGatherRun; ++r) quads[r] = fetch(rows[r], column);
      KEYROW_UNROLL
      for (int r = 0; r < kGatherRun; ++r) {
        const std::uint32_t bag = first + r * items;
        if (bag < count)
          emit(bag, column, value(quads[r], rows[r], feature.bags.first + bag, column));
      }
    }
  }

  KEYROW_INLINE void sum_bag() const {
    const auto bag = static_cast<std::uint32_t>(lane.item);
    const bool refused = *task.refused != 0;
    const std::uint32_t begin = refused ? 0 : feature.bags.start(bag);
    const std::uint32_t end = refused ? 0 : feature.bags.start(bag + 1);
    const float scale = feature.scales != nullptr ? mean_scale(begin, end) : 1;
    if (feature.scales != nullptr && lane.column == 0) feature.scales[bag] = scale;
    for (std::uint32_t column = lane.column; column < table.rows.pitch; column += lane.step) {
      Quad<float> sum = {};
      std::uint32_t i = begin;
      for (; i + 4 <= end; i += 4) add_rows<4>(sum, i, column);
      for (; i < end; ++i) add_rows<1>(sum, i, column);
      KEYROW_UNROLL
      for (float& element : sum.at) element *= scale;
      emit(bag, column, sum);
    }
  }

  template <int kCount>
  KEYROW_INLINE void add_rows(Quad<float>& sum, std::uint32_t i, std::uint32_t column) const {
    RowId rows[kCount];
    Quad<Element> quads[kCount];
    KEYROW_UNROLL
    for (int r = 0; r < kCount; ++r) rows[r] = feature.ids[i + r - feature.bags.first];
    KEYROW_UNROLL
    for (int r = 0; r < kCount; ++r) quads[r] = fetch(rows[r], column);
    KEYROW_UNROLL
    for (int r = 0; r < kCount; ++r) {
      // A masked id may carry an infinite weight, and must still add nothing.
      const bool weighs = task.weights != nullptr && (rows[r] != kNoRow || is_new(rows[r], i + r));
      add_scaled(sum, value(quads[r], rows[r], i + r, column), weighs ? task.weights[i + r] : 1);
    }
  }

  KEYROW_INLINE float mean_scale(std::uint32_t begin, std::uint32_t end) const {
    std::uint32_t count = end - begin;
    for (std::uint32_t i = begin; table.has_padding && i < end; ++i) {
      count -= task.keys[i] == table.padding ? 1 : 0;
    }
    return 1.0F / static_cast<float>(count > 0 ? count : 1);
  }

  KEYROW_INLINE Quad<Element> fetch(RowId row, std::uint32_t column) const {
    return load(values_of<Element>(table.rows, row) + column);
  }

  KEYROW_INLINE bool is_new(RowId row, std::uint32_t i) const {
    return kPreviews && row == kNoRow && feature.previews && *task.refused == 0 &&
           !table.pads(task.keys[i]);
  }

  KEYROW_INLINE Quad<float> value(const Quad<Element>& stored, RowId row, std::uint32_t i,
                                  std::uint32_t column) const {
    const RowType dtype = table.rows.dtype;
    if (!is_new(row, i)) return widen(dtype, stored);
    const Quad<float> first = first_values(table, task.keys[i], column);
    return sizeof(Element) == 4 ? first : widen(dtype, nearest_halves(dtype, first));
  }

  KEYROW_INLINE void emit(std::uint32_t bag, std::uint32_t column, const Quad<float>& quad) const {
    float* row = feature.output + bag * feature.stride;
    feature.aligned ? store(row + column, quad) : store_within(row, column, table.rows.dim, quad);
  }

  KEYROW_INLINE void run() const {
    feature.may_copy&& feature.bags.one_each() ? copy_rows() : sum_bag();
  }
};

template <bool kPreviews>
KEYROW_INLINE void run(const PoolRows<kPreviews>& task, std::size_t thread) {
  const PoolFeature feature = task.features.of(thread);
  const TableView table = task.tables[feature.table];
  const Lane lane(thread - feature.first, feature.shift);
  if (table.rows.dtype == RowType::kFloat32) {
    Pooler<float, kPreviews>{task, feature, table, lane}.run();
  } else {
    Pooler<std::uint16_t, kPreviews>{task, feature, table, lane}.run();
  }
}

}  // namespace keyrow::gpu
