#include "base/parallel.h"

#include <omp.h>

#include <atomic>
#include <exception>
#include <mutex>

#include "base/error.h"
#include "base/fork.h"

namespace keyrow {
namespace {

// The acquire and release orders repeat what OpenMP guarantees, where ThreadSanitizer can see it.
struct Team {
  std::atomic<std::size_t> next_task;
  std::atomic<int> finished;
  std::size_t tasks;
  void (*body)(const void*, std::size_t, int);
  const void* context;
  std::mutex error_mutex = {};
  std::exception_ptr error = nullptr;
  std::size_t error_task = 0;
};

[[gnu::noinline]] void work(Team& team, int worker) {
  for (;;) {
    const std::size_t task = team.next_task.fetch_add(1, std::memory_order_acquire);
    if (task >= team.tasks) break;
    try {
      team.body(team.context, task, worker);
    } catch (...) {
      const std::lock_guard lock(team.error_mutex);
      if (!team.error || task < team.error_task) {
        team.error = std::current_exception();
        team.error_task = task;
      }
    }
  }
  team.finished.fetch_add(1, std::memory_order_release);
}

// The team always has OpenMP's full size, because libgomp ends and restarts threads whenever the
// size changes. Workers that are not wanted leave at once.
__attribute__((no_sanitize("thread"), noinline)) void launch(Team* team, int threads) {
#pragma omp parallel default(none) firstprivate(team, threads)
  {
    const int worker = omp_get_thread_num();
    if (worker < threads) work(*team, worker);
  }
}

}  // namespace

int num_threads() {
  // A forked child has none of libgomp's threads and would wait for them for ever.
  return in_forked_child() || omp_in_parallel() != 0 ? 1 : omp_get_max_threads();
}

void set_num_threads(int threads) {
  if (threads < 1) fail("set_num_threads", "threads = ", threads, " must be at least 1");
  omp_set_num_threads(threads);
}

void run_tasks(std::size_t tasks, int threads, void (*body)(const void*, std::size_t, int),
               const void* context) {
  Team team{.next_task = 0, .finished = 0, .tasks = tasks, .body = body, .context = context};
  team.next_task.store(0, std::memory_order_release);
  launch(&team, threads);
  team.finished.load(std::memory_order_acquire);
  if (team.error) std::rethrow_exception(team.error);
}

}  // namespace keyrow
