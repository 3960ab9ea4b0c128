// The arguments of the kernels that check offsets and lengths.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/views.h"
#include "keyrow/batch.h"

namespace keyrow::gpu {

// Writes 0 and then each length, or kSaturated for a bad one.
struct ReadLengths {
  Ints lengths;
  std::int64_t ids;
  std::uint32_t* offsets;
};

// Writes each offset and then the end, or sets `refused`. `input_starts` ends with `ids`.
struct CheckOffsets {
  Ints given;
  std::size_t given_count;
  std::uint32_t samples;
  std::int64_t ids;
  const std::uint64_t* input_starts;
  std::uint32_t* offsets;
  std::uint64_t* refused;
  std::uint64_t* ragged;  // By input.
};

struct ReportBadBags {
  const std::uint64_t* refused;
  Ints given;
  std::size_t given_count;
  BagFormat format;
  std::int64_t ids;
  FaultChannel faults;
};

}  // namespace keyrow::gpu
