// The arguments of the kernels that move plain memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/views.h"

namespace keyrow::gpu {

// Small arrays travel in a kernel's arguments, which needs no pinned memory and never waits.
struct WriteWords {
  static constexpr std::size_t kMaxWords = 500;
  std::uint64_t* to;
  std::uint64_t words[kMaxWords];
};

struct FillFloats {
  float* values;
  float value;
};

// Output row i is row index[i] of the matrix, or row i without an index. A lane moves a Unit.
template <class Unit>
struct GatherRows {
  const char* matrix;
  std::size_t rows;
  std::size_t stride;
  std::size_t row_bytes;
  Ints index;
  std::size_t count;
  char* output;
  FaultChannel faults;
  int shift;
};
constexpr int kGatherRun = 4;  // Rows per thread.
struct alignas(16) Bytes16 {
  std::uint32_t words[4];
};

}  // namespace keyrow::gpu
