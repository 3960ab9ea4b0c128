#include "base/parallel.h"

#include <omp.h>

#include <array>
#include <atomic>
#include <exception>
#include <mutex>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/fork.h"
#include "base/helper_pool.h"
#include "keyrow/frontend/shared_threads.h"
#include "keyrow/frontend/spare_threads.h"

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

thread_local int shared_threads = 0;  // Of this thread's SharedThreads, if it has one.

// A worker's tasks. It takes them from the front, and others steal from the back.
struct alignas(64) TaskRange {
  std::size_t begin;
  std::size_t end;
  std::atomic<std::ptrdiff_t> left;
  std::atomic<std::size_t> from_front;
  std::atomic<std::size_t> from_back;

  bool claim() {
    return left.load(std::memory_order_relaxed) > 0 &&
           left.fetch_sub(1, std::memory_order_relaxed) > 0;
  }
  std::size_t front() { return begin + from_front.fetch_add(1, std::memory_order_relaxed); }
  std::size_t back() { return end - 1 - from_back.fetch_add(1, std::memory_order_relaxed); }
};

struct ParallelJob {
  std::span<TaskRange> ranges;
  void (*body)(const void*, std::size_t, int);
  const void* context;
  std::mutex error_mutex = {};
  std::exception_ptr error = nullptr;
  std::size_t error_task = 0;
};

void run_task(ParallelJob& job, std::size_t task, int worker) {
  try {
    job.body(job.context, task, worker);
  } catch (...) {
    const std::lock_guard lock(job.error_mutex);
    if (!job.error || task < job.error_task) {
      job.error = std::current_exception();
      job.error_task = task;
    }
  }
}

[[gnu::noinline]] void work(ParallelJob& job, int worker) {
  happens_after(&job.ranges);
  for (std::size_t n = 0; n < job.ranges.size(); ++n) {
    TaskRange& range = job.ranges[(worker + n) % job.ranges.size()];
    while (range.claim()) run_task(job, n == 0 ? range.front() : range.back(), worker);
  }
  happens_before(&job.error);
}

// The parallel region always has OpenMP's full number of threads, because libgomp ends and restarts
// threads whenever the size changes. Workers that are not wanted leave at once.
__attribute__((no_sanitize("thread"), noinline)) void launch(ParallelJob* job, int threads) {
#pragma omp parallel default(none) firstprivate(job, threads)
  {
    const int worker = omp_get_thread_num();
    if (worker < threads) work(*job, worker);
  }
}

void work_as_helper(void* job, int worker) {
  const SharedThreads alone(1);  // Loops do not nest.
  work(*static_cast<ParallelJob*>(job), worker);
}

}  // namespace

SharedThreads::SharedThreads(int threads)
    : outer_(std::exchange(shared_threads, threads > 0 ? threads : num_threads())) {}

SharedThreads::~SharedThreads() {
  shared_threads = outer_;
  if (outer_ == 0) release_helpers();
}

int num_threads() {
  // A forked child has none of libgomp's threads and would wait for them for ever.
  if (in_forked_child() || omp_in_parallel() != 0) return 1;
  return shared_threads > 0 ? shared_threads : omp_get_max_threads();
}

void set_num_threads(int threads) {
  if (threads < 1) fail("set_num_threads", "threads = ", threads, " must be at least 1");
  omp_set_num_threads(threads);
}

void start_spare_threads() {
  if (in_forked_child()) return;
#pragma omp parallel default(none) num_threads(omp_get_num_procs() + 1)
  {
#pragma omp barrier  // An empty region would be optimized away.
  }
}

void run_tasks(std::size_t tasks, int threads, Scheduling scheduling,
               void (*body)(const void*, std::size_t, int), const void* context) {
  std::array<TaskRange, 32> ranges;  // Not from the heap: callers count on this not to fail.
  const std::size_t count =
      scheduling == Scheduling::kWorkStealing ? std::min<std::size_t>(threads, ranges.size()) : 1;
  for (std::size_t r = 0; r < count; ++r) {
    ranges[r].begin = tasks * r / count;
    ranges[r].end = tasks * (r + 1) / count;
    ranges[r].left.store(static_cast<std::ptrdiff_t>(ranges[r].end - ranges[r].begin),
                         std::memory_order_relaxed);
  }
  ParallelJob job{.ranges = {ranges.data(), count}, .body = body, .context = context};
  happens_before(&job.ranges);
  shared_threads > 0 ? run_with_helpers(threads, work_as_helper, &job) : launch(&job, threads);
  happens_after(&job.error);
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace keyrow
