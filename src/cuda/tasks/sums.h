// The arguments of the kernels that group gradients by row, and sum them.
//
// An id's label says which row of which table it adds to; 0 is none.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/tasks/gradients.h"
#include "math/update.h"

namespace keyrow::gpu {

struct alignas(16) Term {
  const void* values;
  float scale;
};

// A label's terms.
struct Segment {
  std::uint32_t label;
  std::uint32_t begin;
  std::uint32_t end;
};
constexpr std::uint32_t kPiece = 128;  // A longer segment is summed in pieces of this many.

struct Entries {
  std::uint32_t* labels;
  std::uint32_t* order;
  Term* terms;
};

struct ListGradients {
  Runs<Source> sources;
  Entries entries;
};

// An index outside the rows adds nothing: the forward pass has reported it.
struct ListIndexed {
  Ints index;
  std::size_t rows;
  const char* addends;
  std::size_t stride;  // In bytes.
  Entries entries;
};

// From sorted entries. The terms of a segment that has pieces are those pieces' sums, from `count`.
struct FindSegments {
  Entries sorted;
  std::uint32_t count;
  Term* terms;
  List<Segment> segments;
  List<Segment> pieces;
  char* piece_sums;
  std::size_t piece_bytes;
};

struct Target {
  std::size_t first;  // The label of row 0.
  RowsView rows;
  const Member* members;
  std::uint32_t* saved;
  Counters* counters;
  math::Coefficients coefficients;
  std::uint64_t noise_seed;
  bool aligned;  // All of its terms allow 16-byte accesses.
};

struct Sums {
  Runs<Target> targets;
  const Term* terms;
  List<Segment> segments;
  int shift;
};

template <class Real>
struct SumPieces : Sums {
  char* piece_sums;
  std::size_t piece_bytes;
};

// Label r + 1 is row r of the dense result.
template <class Real>
struct WriteSums : Sums {
  Real* result;
};

}  // namespace keyrow::gpu
