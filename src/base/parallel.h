// The one place that starts threads. It uses OpenMP, and so shares PyTorch's pool; for
// TensorFlow, see keyrow/frontend/shared_threads.h.
#pragma once

#include <algorithm>
#include <cstddef>

#include "keyrow/runtime.h"

namespace keyrow {

// The number of threads for `work` units, if a thread should get at least `grain` of them.
inline int threads_for(std::size_t work, std::size_t grain) {
  if (work < 2 * grain) return 1;
  return static_cast<int>(std::min(work / grain, static_cast<std::size_t>(num_threads())));
}

constexpr std::size_t divide_up(std::size_t value, std::size_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr std::size_t round_up(std::size_t value, std::size_t multiple) {
  return divide_up(value, multiple) * multiple;
}

enum class Scheduling {
  kInOrder,  // Workers take the tasks from one queue, in order.
  // Each worker starts on its own range of tasks, and then steals from the ends of the others'.
  // So the same data meets the same core's cache, call after call.
  kWorkStealing,
};

void run_tasks(std::size_t tasks, int threads, Scheduling scheduling,
               void (*body)(const void*, std::size_t, int), const void* context);

// Calls body(task, worker) for every task, on at most `threads` workers. `worker` is below
// `threads`, for use as an index into scratch memory. If bodies throw, the exception of the lowest
// task is rethrown here.
template <class Body>
void parallel_for(std::size_t tasks, int threads, Scheduling scheduling, const Body& body) {
  if (threads <= 1 || tasks <= 1) {
    for (std::size_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  run_tasks(
      tasks, threads, scheduling,
      [](const void* context, std::size_t task, int worker) {
        (*static_cast<const Body*>(context))(task, worker);
      },
      &body);
}

template <class Body>
void parallel_for(std::size_t tasks, int threads, const Body& body) {
  parallel_for(tasks, threads, Scheduling::kInOrder, body);
}

// Calls body(begin, end) on ranges that cover [0, count), of about `grain` items or more.
template <class Body>
void parallel_ranges(std::size_t count, std::size_t grain, const Body& body) {
  if (count == 0) return;
  grain = std::max<std::size_t>(grain, 1);
  const int threads = threads_for(count, grain);
  const std::size_t size =
      threads == 1 ? count : std::max(grain, divide_up(count, 4 * std::size_t{1} * threads));
  parallel_for(divide_up(count, size), threads, [&](std::size_t task, int /*worker*/) {
    body(task * size, std::min(count, (task + 1) * size));
  });
}

}  // namespace keyrow
