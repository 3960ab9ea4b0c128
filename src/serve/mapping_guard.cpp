#include "serve/mapping_guard.h"

#include <sys/mman.h>

#include <csignal>
#include <cstdint>

namespace keyrow::serve {
namespace {

std::atomic<GuardedRange*> guarded_ranges = nullptr;
struct sigaction earlier_bus_action;

bool replace_with_zeros(const void* address) {
  for (GuardedRange* range = guarded_ranges; range != nullptr; range = range->next) {
    const unsigned revision = range->revision;
    const char* const data = range->data;
    const std::size_t size = range->size;
    // A range that is changing is not the one that this thread is reading.
    if (revision % 2 != 0 || range->revision != revision) continue;
    if (reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(data) >= size)
      continue;
    range->lost = true;
    return mmap(const_cast<char*>(data), size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                -1, 0) != MAP_FAILED;
  }
  return false;
}

void on_bus_error(int number, siginfo_t* info, void* context) {
  const bool is_fault = info->si_code > 0;
  if (is_fault && replace_with_zeros(info->si_addr)) return;
  if ((earlier_bus_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_bus_action.sa_sigaction(number, info, context);
    return;
  }
  sigaction(SIGBUS, &earlier_bus_action, nullptr);
  if (!is_fault) raise(SIGBUS);  // A fault repeats by itself.
}

// A handler that came later stays, since it may pass signals on to this one. One that came earlier
// may since have been removed, and this one with it.
void handle_bus_errors() {
  static std::atomic<bool> installed = false;
  struct sigaction present = {};
  sigaction(SIGBUS, nullptr, &present);
  if (installed.exchange(true) && present.sa_handler != SIG_DFL) return;
  struct sigaction action = {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  struct sigaction replaced = {};
  sigaction(SIGBUS, &action, &replaced);
  if (replaced.sa_sigaction != on_bus_error) earlier_bus_action = replaced;
}

GuardedRange& take_range() {
  for (GuardedRange* range = guarded_ranges; range != nullptr; range = range->next) {
    if (!range->taken && !range->taken.exchange(true)) return *range;
  }
  auto* const range = new GuardedRange{.next = guarded_ranges};
  while (!guarded_ranges.compare_exchange_weak(range->next, range)) {
  }
  return *range;
}

void set_range(GuardedRange& range, const char* data, std::size_t size) {
  ++range.revision;
  range.data = data;
  range.size = size;
  range.lost = false;
  ++range.revision;
}

}  // namespace

MappingGuard::MappingGuard(const char* data, std::size_t size) : range_(take_range()) {
  handle_bus_errors();
  set_range(range_, data, size);
}

MappingGuard::~MappingGuard() {
  set_range(range_, nullptr, 0);
  range_.taken = false;
}

}  // namespace keyrow::serve
