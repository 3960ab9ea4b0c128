// All that the GPU back end asks of CUDA.
//
// native/ implements this on the CUDA runtime and CUB. The tests link the same back end and kernel
// bodies to a second implementation, on CPU threads. Calls act on the GPU that was entered, and
// throw std::runtime_error if it has failed.
#pragma once

#include <cstddef>
#include <cstdint>

namespace keyrow::gpu::platform {

using Stream = void*;
using Event = void*;

// Throws, naming what is missing, unless this GPU can be used.
void check_device(int index);

// Makes a GPU the calling thread's current one. leave() takes the result and undoes that.
void* enter(int index);
void leave(void* previous) noexcept;

constexpr int kHost = -1;
// The GPU that holds this memory, or kHost.
int device_of(const void* data);

// Null if there is not enough memory. Releasing waits for the GPU.
void* allocate(std::size_t bytes);
void release(void* data) noexcept;

// Host memory that kernels read and write at the same address.
void* allocate_shared(std::size_t bytes);
void release_shared(void* data) noexcept;

// Physical memory, and virtual addresses to map it to. All sizes are multiples of granularity().
using Piece = std::uint64_t;
std::size_t granularity(int index);
std::byte* reserve_addresses(std::size_t bytes);  // Null if there are not enough.
void release_addresses(std::byte* first, std::size_t bytes) noexcept;
bool create_piece(int index, std::size_t bytes, Piece& piece);
void destroy_piece(Piece piece, std::size_t bytes) noexcept;
bool map(int index, Piece piece, std::byte* at, std::size_t bytes);
void unmap(std::byte* at, std::size_t bytes) noexcept;  // No queued work may use it.

Event create_event();
void record(Event event, Stream stream) noexcept;
bool has_happened(Event event);
void order_after(Stream stream, Event event);
bool is_capturing(Stream stream);
void wait(Stream stream);
void wait_for_device() noexcept;

void clear(Stream stream, void* data, std::size_t bytes);
// Either side may be host memory, which must then stay untouched until the stream is waited for.
void copy(Stream stream, void* to, const void* from, std::size_t bytes);
// `rows` runs of `bytes`, adjacent at `from` and `stride` apart at `to`.
void spread(Stream stream, void* to, std::size_t stride, const void* from, std::size_t bytes,
            std::size_t rows);

// Runs a task of kernels/all.h for the numbers below `count`.
template <class Task>
void launch(Stream stream, std::size_t count, const Task& task);

// Given null `scratch`, each of these only sets `scratch_bytes`.

// A stable sort by the low `bits` of the keys. Each array has two halves of `count`, the first of
// which is the input. Returns the position at which the result starts.
std::size_t sort_pairs(Stream stream, void* scratch, std::size_t& scratch_bytes,
                       std::uint32_t* keys, std::uint32_t* values, std::uint32_t count, int bits);
std::size_t sort_keys(Stream stream, void* scratch, std::size_t& scratch_bytes, std::int64_t* keys,
                      std::uint32_t count);

constexpr std::uint32_t kSaturated = std::uint32_t{1} << 31;
// Replaces each value by the sum of those up to it, or by kSaturated if that is less.
void running_sums(Stream stream, void* scratch, std::size_t& scratch_bytes, std::uint32_t* values,
                  std::size_t count);

}  // namespace keyrow::gpu::platform
