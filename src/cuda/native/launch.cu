// Runs the kernel bodies on GPU threads.
#include <algorithm>

#include "cuda/kernels/all.h"
#include "cuda/native/check.h"

namespace keyrow::gpu::platform {
namespace {

constexpr unsigned kBlock = 256;
constexpr std::size_t kMaxBlocks = std::size_t{1} << 30;

// A task whose true count is on the GPU gets a grid that fills the largest one a few times over,
// and is quickly gone if there is nothing to do.
constexpr std::size_t kLimitedBlocks = 4096;

// The blocks that must fit one multiprocessor. Left to choose, ptxas spills a few registers to fit
// one more.
template <class Task>
constexpr int kResidentBlocks = 4;
template <>
constexpr int kResidentBlocks<PoolRows<true>> = 2;
template <>
constexpr int kResidentBlocks<MultiplyVectors> = 2;
template <>
constexpr int kResidentBlocks<InteractionGradients> = 3;
template <>
constexpr int kResidentBlocks<UpdateRowwise> = 3;
template <>
constexpr int kResidentBlocks<SumPieces<double>> = 3;
template <>
constexpr int kResidentBlocks<WriteSums<double>> = 3;
template <>
constexpr int kResidentBlocks<UpdateRows<math::AdagradRule>> = 3;
template <>
constexpr int kResidentBlocks<UpdateRows<math::FtrlRule>> = 3;
template <bool kAmsgrad>
constexpr int kResidentBlocks<UpdateRows<math::AdamRule<kAmsgrad>>> = 3;

template <class Task>
__global__ void __launch_bounds__(kBlock, kResidentBlocks<Task>)
    kernel(std::size_t max_threads, const __grid_constant__ Task task) {
  const std::size_t count = thread_count(task, max_threads);
  const std::size_t grid = std::size_t{gridDim.x} * kBlock;
  for (std::size_t i = std::size_t{blockIdx.x} * kBlock + threadIdx.x; i < count; i += grid) {
    if constexpr (SumsLanes<Task>) {
      const Lane lane(i, task.shift);
      auto carry = carry_of(task);
      auto total = sum_of_lanes(partial_sum(task, lane, carry), task.shift);
      if constexpr (SumsLanesTwice<Task>) {
        total = sum_of_lanes(second_partial_sum(task, lane, carry, total), task.shift);
      }
      finish(task, lane, carry, total);
    } else {
      run(task, i);
    }
  }
}

}  // namespace

template <class Task>
void launch(Stream stream, std::size_t count, const Task& task) {
  const auto blocks = static_cast<unsigned>(
      std::min((count + kBlock - 1) / kBlock, Limited<Task> ? kLimitedBlocks : kMaxBlocks));
  kernel<<<blocks, kBlock, 0, native(stream)>>>(count, task);
  check(cudaGetLastError(), "starting a kernel");
}

#define KEYROW_INSTANTIATE(...) template void launch(Stream, std::size_t, const __VA_ARGS__&);
KEYROW_FOR_EACH_TASK(KEYROW_INSTANTIATE)

}  // namespace keyrow::gpu::platform
