// What the kernels of exported rows are asked to do. They are built for each instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "keyrow/serve/export.h"

namespace keyrow::serve {

// The sums of some bags, over a run of columns that have one format.
struct RowSums {
  // For each key, a record that is its own if it starts with the key. Otherwise `zeros` is read.
  const char* const* records;
  const Key* keys;
  const char* zeros;
  std::size_t record_bytes;
  const float* weights;  // Or null.

  std::size_t bags;
  // Bag b has the keys from offsets[b] - offsets[0] on. Null if each bag has one key.
  const std::uint32_t* offsets;

  RowFormat format;
  std::size_t start;  // Of the columns in a record, in bytes.
  std::size_t columns;

  float* output;
  std::size_t stride;
  bool streams;  // Whether to write past the cache. All rows of the output start a cache line.
};

struct RowKernels {
  void (*sum)(const RowSums& job);
};

const RowKernels& row_kernels();

}  // namespace keyrow::serve
