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

// How often the host has waited for a stream or a GPU to run dry.
std::uint64_t waits();

std::size_t used_bytes();
void limit_memory(std::size_t bytes);

}  // namespace keyrow::harness
