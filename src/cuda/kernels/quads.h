// Four adjacent columns: what a lane loads, works on and stores at a time.
#pragma once

#include "cuda/views.h"
#include "math/half.h"

#ifdef __CUDA_ARCH__
#define KEYROW_UNROLL _Pragma("unroll")
#else
#define KEYROW_UNROLL
#endif

namespace keyrow::gpu {

using math::Scalar;

template <class Element>
struct alignas(sizeof(Element) == 2 ? 8 : 16) Quad {
  Element at[4];
};

// An item's number and one of its lanes.
struct Lane {
  KEYROW_INLINE Lane(std::size_t thread, int shift)
      : item(thread >> shift),
        column(4 * static_cast<std::uint32_t>(thread - (item << shift))),
        step(4U << shift) {}

  std::size_t item;
  std::uint32_t column;  // The first.
  std::uint32_t step;
};

template <class Element>
KEYROW_INLINE Quad<Element> load(const Element* aligned) {
  Quad<Element> quad;
#ifdef __CUDA_ARCH__
  quad = *reinterpret_cast<const Quad<Element>*>(aligned);
#else
  __builtin_memcpy(&quad, reinterpret_cast<const Quad<Element>*>(aligned)->at, sizeof quad);
#endif
  return quad;
}

template <class Element>
KEYROW_INLINE void store(Element* aligned, const Quad<Element>& quad) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<Quad<Element>*>(aligned) = quad;
#else
  __builtin_memcpy(reinterpret_cast<Quad<Element>*>(aligned)->at, &quad, sizeof quad);
#endif
}

// In the caller's arrays, which have no padding and any alignment.
template <class Element>
KEYROW_INLINE Quad<Element> load_within(const Element* row, std::uint32_t column,
                                        std::uint32_t dim) {
  Quad<Element> quad;
  KEYROW_UNROLL
  for (std::uint32_t c = 0; c < 4; ++c) quad.at[c] = column + c < dim ? row[column + c] : Element{};
  return quad;
}

template <class Element>
KEYROW_INLINE void store_within(Element* row, std::uint32_t column, std::uint32_t dim,
                                const Quad<Element>& quad) {
  KEYROW_UNROLL
  for (std::uint32_t c = 0; c < 4; ++c) {
    if (column + c < dim) row[column + c] = quad.at[c];
  }
}

template <class Real>
KEYROW_INLINE void add_scaled(Quad<Real>& sum, const Quad<Real>& quad, float scale) {
  KEYROW_UNROLL
  for (int c = 0; c < 4; ++c) sum.at[c] += quad.at[c] * scale;
}

template <class Element>
KEYROW_INLINE Element* values_of(const RowsView& rows, RowId row) {
  return static_cast<Element*>(rows.values) + std::size_t{row} * rows.pitch;
}

KEYROW_INLINE float* state_of(const RowsView& rows, RowId row) {
  return rows.state + std::size_t{row} * rows.state_pitch;
}

KEYROW_INLINE Quad<float> widen(RowType /*dtype*/, const Quad<float>& quad) { return quad; }

KEYROW_INLINE Quad<float> widen(RowType dtype, const Quad<std::uint16_t>& halves) {
  Quad<float> quad;
  KEYROW_UNROLL
  for (int c = 0; c < 4; ++c) {
    const std::uint32_t half = halves.at[c];
    quad.at[c] = dtype == RowType::kFloat16 ? math::Float16::widen<Scalar>(half)
                                            : math::BFloat16::widen<Scalar>(half);
  }
  return quad;
}

KEYROW_INLINE Quad<std::uint16_t> nearest_halves(RowType dtype, const Quad<float>& quad) {
  Quad<std::uint16_t> halves;
  KEYROW_UNROLL
  for (int c = 0; c < 4; ++c) {
    halves.at[c] = dtype == RowType::kFloat16 ? math::Float16::nearest<Scalar>(quad.at[c])
                                              : math::BFloat16::nearest<Scalar>(quad.at[c]);
  }
  return halves;
}

KEYROW_INLINE Quad<float> read(const RowsView& rows, RowId row, std::uint32_t column) {
  if (rows.dtype == RowType::kFloat32) return load(values_of<float>(rows, row) + column);
  return widen(rows.dtype, load(values_of<std::uint16_t>(rows, row) + column));
}

KEYROW_INLINE void write_nearest(const RowsView& rows, RowId row, std::uint32_t column,
                                 const Quad<float>& quad) {
  if (rows.dtype == RowType::kFloat32) return store(values_of<float>(rows, row) + column, quad);
  store(values_of<std::uint16_t>(rows, row) + column, nearest_halves(rows.dtype, quad));
}

// Before rounding to the row type.
KEYROW_INLINE Quad<float> first_values(const TableView& table, Key key, std::uint32_t column) {
  const std::uint64_t stream = math::row_stream(table.initial.seed, key);
  Quad<float> quad;
  KEYROW_UNROLL
  for (std::uint32_t c = 0; c < 4; ++c) {
    const float value = math::initial_value<Scalar>(table.initial, stream, column + c);
    quad.at[c] = column + c < table.rows.dim ? value : 0;
  }
  return quad;
}

}  // namespace keyrow::gpu
