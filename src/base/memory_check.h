// Refuses an allocation that would get the process killed.
#pragma once

#include <cstddef>

namespace keyrow {

// Announces that `bytes` more are about to be touched, and throws OutOfMemory if the machine or
// the process's control group does not have them. Linux would grant the mapping all the same, and
// later kill the process.
void expect_memory(std::size_t bytes);

// A call reserves for all its tables before it touches anything. While one of these lives,
// expect_memory() checks the sum of this thread's requests, not each alone.
class MemoryTally {
 public:
  MemoryTally();
  MemoryTally(const MemoryTally&) = delete;
  MemoryTally& operator=(const MemoryTally&) = delete;
  ~MemoryTally();

 private:
  friend void expect_memory(std::size_t bytes);

  MemoryTally* outer_;
  std::size_t bytes_ = 0;
};

}  // namespace keyrow
