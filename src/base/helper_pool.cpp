#include "base/helper_pool.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

namespace keyrow {
namespace {

constexpr std::chrono::microseconds kPollWithinCall(1000);
// Too short to keep a core from the next op.
constexpr std::chrono::microseconds kPollAfterCall(50);

// The threads that have been helped, and not yet released the helpers.
std::atomic<int> callers = 0;
thread_local bool is_caller = false;

template <class Condition>
void poll(std::chrono::microseconds limit, const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!condition() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

class HelperPool {
 public:
  void run(int threads, void (*work)(void*, int), void* context) {
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) return work(context, 0);
    if (!std::exchange(is_caller, true)) ++callers;
    grow(threads - 1);
    {
      const std::lock_guard lock(mutex_);
      job_ = {work, context, 1, threads};
      ++jobs_;
    }
    for (int helper = 1; helper < threads; ++helper) posted_.notify_one();
    work(context, 0);
    std::unique_lock lock(mutex_);
    job_ = {};
    lock.unlock();
    poll(kPollWithinCall, [this] { return working_ == 0; });
    lock.lock();
    finished_.wait(lock, [this] { return working_ == 0; });
  }

 private:
  struct Job {
    void (*work)(void*, int) = nullptr;
    void* context = nullptr;
    int next_worker = 0;
    int workers = 0;
  };

  void grow(int helpers) {
    try {
      for (; helpers_ < helpers; ++helpers_) std::thread([this] { help(); }).detach();
    } catch (const std::exception&) {
      return;  // Fewer threads do the same work.
    }
  }

  [[noreturn]] void help() {
    pthread_setname_np(pthread_self(), "keyrow-helper");
    for (std::uint64_t seen = 0;;) {
      poll(kPollWithinCall, [&] { return jobs_ != seen || callers == 0; });
      poll(kPollAfterCall, [&] { return jobs_ != seen; });
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [&] { return jobs_ != seen; });
      seen = jobs_;
      if (job_.next_worker == job_.workers) continue;
      const Job job = job_;
      ++job_.next_worker;
      ++working_;
      lock.unlock();
      job.work(job.context, job.next_worker);
      lock.lock();
      if (--working_ == 0) finished_.notify_one();
    }
  }

  std::mutex turn_;  // Held by the call that is being helped. It guards `helpers_`.
  int helpers_ = 0;

  std::mutex mutex_;  // Guards changes to all of the following.
  std::condition_variable posted_;
  std::condition_variable finished_;
  Job job_;
  std::atomic<std::uint64_t> jobs_ = 0;
  std::atomic<int> working_ = 0;
};

}  // namespace

void run_with_helpers(int threads, void (*work)(void*, int), void* context) noexcept {
  // Never destroyed, since its threads never end.
  alignas(HelperPool) static char memory[sizeof(HelperPool)];  // NOLINT(*-avoid-c-arrays)
  static auto* const kPool = new (memory) HelperPool;
  kPool->run(threads, work, context);
}

void release_helpers() noexcept {
  if (std::exchange(is_caller, false)) --callers;
}

}  // namespace keyrow
