// Keeps the engine usable in a forked child, such as a DataLoader worker.
#pragma once

#include <mutex>

#include "base/shared_mutex.h"

namespace keyrow {

bool in_forked_child();

// Held, shared, around every table lock. fork() waits for it, so that a child never inherits a
// table that is locked or half changed.
SharedMutex& fork_gate();

// Guards the allocator's process-wide state. fork() waits for it too.
std::mutex& allocator_mutex();

}  // namespace keyrow
