// Threads for calls that come from a framework's own pool, such as TensorFlow's ops.
//
// OpenMP would give each calling thread a team of its own, and that team would spin for
// milliseconds after each call, against the framework's threads.
#pragma once

namespace keyrow {

// While one exists, its thread's calls are helped by the process's one set of sleeping threads, in
// place of OpenMP's. A call that finds them busy works alone.
class SharedThreads {
 public:
  // At most `threads` work on a call, the caller included; below 1, as many as num_threads() says.
  explicit SharedThreads(int threads);
  SharedThreads(const SharedThreads&) = delete;
  SharedThreads& operator=(const SharedThreads&) = delete;
  ~SharedThreads();

 private:
  int outer_;
};

}  // namespace keyrow
