// The threads behind keyrow/frontend/shared_threads.h.
#pragma once

namespace keyrow {

// Calls work(context, 0), and work(context, worker) on as many of the workers below `threads` as
// wake before that returns; so a helper that gets no core delays nobody. `work` must not throw.
void run_with_helpers(int threads, void (*work)(void*, int), void* context) noexcept;

// Helpers wait awake for this thread's next loop, until it calls this. Waking one again would take
// longer than most gaps between the loops of one call.
void release_helpers() noexcept;

}  // namespace keyrow
