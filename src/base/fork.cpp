#include "base/fork.h"

#include <pthread.h>

#include <atomic>
#include <memory>

namespace keyrow {
namespace {

std::atomic<bool> forked = false;
SharedMutex gate;
std::mutex allocator;

void before_fork() {
  gate.lock();
  allocator.lock();
}

void after_fork_in_parent() {
  allocator.unlock();
  gate.unlock();
}

void after_fork_in_child() {
  forked.store(true, std::memory_order_relaxed);
  allocator.unlock();
  std::construct_at(&gate);  // The lock knows its writer by a thread id that the child has lost.
}

[[gnu::constructor]] void watch_forks() {
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

}  // namespace

bool in_forked_child() { return forked.load(std::memory_order_relaxed); }
SharedMutex& fork_gate() { return gate; }
std::mutex& allocator_mutex() { return allocator; }

}  // namespace keyrow
