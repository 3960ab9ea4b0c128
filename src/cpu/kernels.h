// The inner loops. Each is one source in kernels/, built once per instruction set.
//
// Kernels are single-threaded, allocate nothing and cannot fail. They prefetch by reading ahead in
// their lists of rows and entries, which must therefore end in kLookAhead more valid items.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/interaction.h"
#include "cpu/views.h"
#include "math/initial.h"
#include "math/update.h"

namespace keyrow::cpu {

constexpr std::size_t kLookAhead = 128;
constexpr std::size_t kNearAhead = 16;  // For loops that do more work on each item.

// An output this large would push the rows out of the cache and still not be there when it is read.
constexpr std::size_t kStreamingBytes = std::size_t{4} << 20;

// Output row b is scales[b] times the sum of weights[i] * rows[ids[i]] over bag b.
struct PoolTask {
  RowsView rows;
  const RowId* ids;
  const std::uint32_t* offsets;  // Null when bag b is id b alone.
  const float* weights;          // May be null.
  const float* scales;           // May be null.
  std::size_t begin;             // The bags to do.
  std::size_t end;
  float* output;  // Of bag 0.
  std::size_t stride;
  bool streaming;  // Use non-temporal stores, where the output's alignment allows it.
};

// The transpose of pooling: adds each bag's gradient, times its factors, to the sums of its ids.
struct ScatterTask {
  float* sums;  // `dim` for each row. Those of row 0 are left alone.
  std::size_t dim;
  const RowId* ids;
  const std::uint32_t* offsets;  // These three as in PoolTask.
  const float* weights;
  const float* scales;
  std::size_t bags;
  const float* gradient;
  std::size_t stride;
  float scale = 1;
  // The sums of ids above `started` are uninitialised, and are set where the id first occurs. Those
  // first occurrences must be in ascending order.
  RowId started = ~RowId{0};
};

// One addend of a row's gradient.
struct Term {
  const float* gradient;
  float scale;
};

// The addends of a table. Without a list, term t is `scale` times the row at first + t * stride.
struct Terms {
  const Term* list;
  const float* first;
  std::size_t stride;
  float scale;
};

// The row in the high half, the number of a term in the low half.
using Entry = std::uint64_t;

// Sum s is that of entries bounds[s] to bounds[s + 1], in order.
struct SumTask {
  Terms terms;
  const Entry* entries;
  const std::uint32_t* bounds;
  std::size_t count;
  std::size_t dim;
  float* sums;
};

struct UpdateTask {
  RowsView rows;
  math::Coefficients coefficients;
  std::uint64_t noise_seed;  // For rounding 16-bit rows; differs by table and step.
  const RowId* ids;
  std::size_t count;
  float* sums;     // May be overwritten.
  float* scratch;  // Room for a row and its state, in floats.
  bool is_first;   // No earlier task has prefetched the first of these rows.
};

// Output row i, from `begin` to `end`, is row index[i] of the matrix. Sizes are in bytes.
struct GatherTask {
  const char* matrix;
  std::size_t rows;
  std::size_t row_bytes;
  std::size_t stride;
  const void* index;
  bool wide_index;  // int64, not int32.
  std::size_t begin;
  std::size_t end;
  char* output;
  bool streaming;
};

// The samples from `begin` to `end` of a dot interaction.
struct InteractionTask {
  static constexpr std::size_t kTile = 16;

  Vectors<const float> vectors;
  std::size_t begin;
  std::size_t end;
  std::size_t side;  // The number of vectors, rounded up to tiles.
  float* square;     // Scratch that starts as zeros: `side` by `side`, and `dim` by `side`.
  float* columns;
  float* result;
  std::size_t stride;
};

struct InteractionGradientTask {
  Vectors<const float> vectors;
  std::size_t begin;
  std::size_t end;
  const float* upstream;
  std::size_t stride;
  Vectors<float> gradients;
};

struct Kernels {
  const char* name;

  // Writes each key's row, or kNoRow, and returns the number of the latter.
  std::size_t (*find)(const IndexView& index, const Key* keys, std::size_t count, RowId* ids);
  void (*pool)(const PoolTask& task);
  RowId (*scatter)(const ScatterTask& task);  // Returns the next task's `started`.
  void (*sum)(const SumTask& task);
  // Skips a row whose new values or state would not be finite. Returns the number skipped.
  std::size_t (*update)(const UpdateTask& task);
  // Gives rows their first values and state.
  void (*initialize)(const RowsView& rows, const math::InitialRule& rule, const Key* keys,
                     const RowId* ids, std::size_t count);
  // Stores one row, rounded to nearest. State that is not finite starts afresh.
  void (*write)(const RowsView& rows, RowId id, const float* values);
  float (*dot)(const RowsView& rows, RowId id, const float* values);
  // Returns the position of the first number outside the matrix, or `end`.
  std::size_t (*gather)(const GatherTask& task);
  // Writes zeros with non-temporal stores.
  void (*clear)(char* data, std::size_t bytes);
  void (*interact)(const InteractionTask& task);
  void (*interaction_gradient)(const InteractionGradientTask& task);
};

// The kernels of the instruction set in use.
const Kernels& kernels();

}  // namespace keyrow::cpu
