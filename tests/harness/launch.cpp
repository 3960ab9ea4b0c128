// Runs the kernel bodies on CPU threads.
#include <array>
#include <numeric>

#include "base/parallel.h"
#include "cuda/kernels/all.h"
#include "queue.h"

namespace keyrow::gpu::platform {
namespace {

// The same pairs, in the same order, as sum_of_lanes().
template <class Task>
void run_lanes(const Task& task, std::size_t item) {
  using Carry = decltype(carry_of(task));
  const std::size_t lanes = std::size_t{1} << task.shift;
  const auto lane = [&](std::size_t l) { return Lane(item * lanes + l, task.shift); };
  std::array<Carry, 32> carries = {};
  std::array<decltype(partial_sum(task, lane(0), carries[0])), 32> sums = {};
  const auto sum_of_lanes = [&](const auto& partial_sum_of) {
    for (std::size_t l = 0; l < lanes; ++l) sums[l] = partial_sum_of(l);
    for (std::size_t distance = 1; distance < lanes; distance *= 2) {
      for (std::size_t l = 0; l < lanes; l += 2 * distance) sums[l] += sums[l + distance];
    }
    return sums[0];
  };
  auto total = sum_of_lanes([&](std::size_t l) { return partial_sum(task, lane(l), carries[l]); });
  if constexpr (SumsLanesTwice<Task>) {
    total = sum_of_lanes(
        [&](std::size_t l) { return second_partial_sum(task, lane(l), carries[l], total); });
  }
  for (std::size_t l = 0; l < lanes; ++l) finish(task, lane(l), carries[l], total);
}

// Calls body(task, i) for each i below `count`: blocks in an order that differs from launch to
// launch, and each block backwards.
void scramble(std::size_t count, void (*body)(const void*, std::size_t), const void* task) {
  static std::uint64_t launches = 0;  // Work runs under the streams' lock.
  const std::size_t size = count < 4096 ? 8 : 128;
  const std::size_t blocks = divide_up(count, size);
  if (blocks == 0) return;
  const std::size_t start = mix64(++launches) % blocks;
  std::size_t stride = mix64(~launches) % blocks + 1;
  while (std::gcd(stride, blocks) != 1) ++stride;
  parallel_for(blocks, threads_for(count, 1024), [&](std::size_t turn, int /*worker*/) {
    const std::size_t first = (start + turn * stride) % blocks * size;
    for (std::size_t i = std::min(first + size, count); i > first;) body(task, --i);
  });
}

}  // namespace

template <class Task>
void launch(Stream stream, std::size_t count, const Task& task) {
  harness::count_launch(0);
  harness::enqueue(stream, [count, task] {
    std::size_t items = thread_count(task, count);
    if constexpr (Limited<Task>) {
      if (limit(task) > count) std::abort();  // The host's bound, and so some buffer, is too small.
    }
    if constexpr (SumsLanes<Task>) items >>= task.shift;
    const auto body = [](const void* given, std::size_t i) {
      if constexpr (SumsLanes<Task>) {
        run_lanes(*static_cast<const Task*>(given), i);
      } else {
        run(*static_cast<const Task*>(given), i);
      }
    };
    scramble(items, body, &task);
  });
}

#define KEYROW_INSTANTIATE(...) template void launch(Stream, std::size_t, const __VA_ARGS__&);
KEYROW_FOR_EACH_TASK(KEYROW_INSTANTIATE)

}  // namespace keyrow::gpu::platform
