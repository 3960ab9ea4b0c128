// Keeps a process alive when a file is truncated under its mapping, as `cp` does to its target.
//
// Linux answers a read of the lost pages, or of pages that the disk fails to deliver, with SIGBUS.
// For an address in a guarded range, the handler puts zeros in place of the whole range and marks
// it lost. So a reader first reads, and then asks lost(). Any other SIGBUS goes to the handler that
// was there before.
#pragma once

#include <atomic>
#include <cstddef>

namespace keyrow::serve {

// The handler may be reading any of these, so they are used again and never freed.
struct GuardedRange {
  std::atomic<unsigned> revision = 0;  // Odd while the next two change.
  std::atomic<const char*> data = nullptr;
  std::atomic<std::size_t> size = 0;
  std::atomic<bool> lost = false;
  std::atomic<bool> taken = true;
  GuardedRange* next = nullptr;
};

class MappingGuard {
 public:
  // The mapping must outlive the guard.
  MappingGuard(const char* data, std::size_t size);
  MappingGuard(const MappingGuard&) = delete;
  MappingGuard& operator=(const MappingGuard&) = delete;
  ~MappingGuard();

  bool lost() const { return range_.lost; }

 private:
  GuardedRange& range_;
};

}  // namespace keyrow::serve
