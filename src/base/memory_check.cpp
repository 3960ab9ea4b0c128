#include "base/memory_check.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/free_memory.h"
#include "keyrow/errors.h"

namespace keyrow {
namespace {

thread_local MemoryTally* tally = nullptr;

std::optional<FreeMemory> free_memory() {
  // Never destroyed: other threads may still allocate at exit.
  static const MemoryGauge* const kGauge = new MemoryGauge();
  return kGauge->read();
}

}  // namespace

MemoryTally::MemoryTally() : outer_(std::exchange(tally, this)) {}

MemoryTally::~MemoryTally() { tally = outer_; }

void expect_memory(std::size_t bytes) {
  // Asking the kernel takes some 100 microseconds, so ask once per interval and keep a margin.
  constexpr std::size_t kInterval = std::size_t{32} << 20;
  constexpr std::size_t kMargin = 2 * kInterval;
  static std::atomic<std::size_t> unchecked = 0;
  const std::size_t total = bytes + (tally != nullptr ? tally->bytes_ : 0);
  if (bytes >= kInterval || unchecked.fetch_add(bytes) + bytes >= kInterval) {
    const std::optional<FreeMemory> left = free_memory();
    if (left && left->bytes - std::min(left->bytes, kMargin) < total) {
      fail<OutOfMemory>(
          "allocate", total, " more bytes are needed, and ",
          left->by_cgroup ? "the container's memory limit leaves " : "the machine has ",
          left->bytes, ", of which ", kMargin, " are kept free");
    }
    unchecked = 0;
  }
  if (tally != nullptr) tally->bytes_ = total;
}

}  // namespace keyrow
