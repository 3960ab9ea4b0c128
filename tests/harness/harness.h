// Controls of the harness: cuda/platform.h on CPU threads, for tests on machines without a GPU.
//
// It has two GPUs. Work is queued per stream and runs as late as CUDA would allow, with its threads
// in scrambled order on several CPU threads. So a missing wait gives a wrong result.
#pragma once

#include <cstddef>
#include <cstdint>

namespace keyrow::harness {

// Streams 1 to 3. Null is the default one.
void* stream(int number);

// Since the process began.
struct Counts {
  std::uint64_t launches = 0;  // Kernels, sorts, sums and clears.
  std::uint64_t copies = 0;
  std::uint64_t bytes_to_host = 0;
  std::uint64_t waits = 0;  // Of the host, for a stream or a GPU to run dry.
  // Those that sorts, sums, clears and copies read and write. A sort counts a pass for each byte.
  std::uint64_t bulk_bytes = 0;
};
Counts counts();
inline std::uint64_t waits() { return counts().waits; }

std::size_t used_bytes();
void limit_memory(std::size_t bytes);

}  // namespace keyrow::harness
