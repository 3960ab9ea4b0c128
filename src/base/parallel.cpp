#include "base/parallel.h"

#include <omp.h>

#include <atomic>
#include <exception>
#include <mutex>

#include "base/error.h"
#include "base/fork.h"

namespace keyrow {
namespace {

// ThreadSanitizer cannot see into libgomp, so it is told of the order that a parallel region
// imposes.
#ifdef __SANITIZE_THREAD__
extern "C" void __tsan_release(void*);
extern "C" void __tsan_acquire(void*);
void happens_before(void* tag) { __tsan_release(tag); }
void happens_after(void* tag) { __tsan_acquire(tag); }
#else
void happens_before(void* /*tag*/) {}
void happens_after(void* /*tag*/) {}
#endif

struct Team {
  std::atomic<std::size_t> next_task;
  std::size_t tasks;
  void (*body)(const void*, std::size_t, int);
  const void* context;
  std::mutex error_mutex = {};
  std::exception_ptr error = nullptr;
  std::size_t error_task = 0;
};

[[gnu::noinline]] void work(Team& team, int worker) {
  happens_after(&team.tasks);
  for (;;) {
    const std::size_t task = team.next_task.fetch_add(1, std::memory_order_relaxed);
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
  happens_before(&team.error);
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
  Team team{.next_task = 0, .tasks = tasks, .body = body, .context = context};
  happens_before(&team.tasks);
  launch(&team, threads);
  happens_after(&team.error);
  if (team.error) std::rethrow_exception(team.error);
}

}  // namespace keyrow
