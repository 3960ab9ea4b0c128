// The threads behind keyrow/frontend/shared_threads.h.
#pragma once

namespace keyrow {

// Calls work(context, 0), and work(context, worker) on as many of the workers below `threads` as
// wake before that returns; so a helper that gets no core delays nobody. `work` must not throw.
void run_with_helpers(int threads, void (*work)(void*, int), void* context) noexcept;

}  // namespace keyrow
