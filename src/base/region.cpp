#include "base/region.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "base/error.h"
#include "base/parallel.h"
#include "keyrow/errors.h"

namespace keyrow {
namespace {

constexpr std::size_t kLargestRegion = std::size_t{1} << 56;
constexpr int kAdviseCollapse = 25;  // MADV_COLLAPSE, which older headers lack.

void* map(std::size_t bytes, int protection) {
  void* data = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return data == MAP_FAILED ? nullptr : data;
}

void* map_aligned(std::size_t bytes, int protection) {
  auto* wide = static_cast<std::byte*>(map(bytes + Region::kHugePage, protection));
  if (wide == nullptr) return nullptr;
  const auto address = reinterpret_cast<std::uintptr_t>(wide);
  const std::size_t lead = round_up(address, Region::kHugePage) - address;
  if (lead > 0) munmap(wide, lead);
  munmap(wide + lead + bytes, Region::kHugePage - lead);
  return wide + lead;
}

// Moves a mapping, if it can, to where it is aligned and has room to grow: huge pages survive a
// move only to an aligned address. Growing is left to a later call, whose refusal then leaks
// nothing.
void* make_room(void* data, std::size_t bytes, std::size_t new_bytes) {
  auto* target = static_cast<std::byte*>(map_aligned(new_bytes, PROT_NONE));
  if (target == nullptr) return data;
  void* moved = mremap(data, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, target);
  munmap(target + bytes, new_bytes - bytes);
  return moved == MAP_FAILED ? data : moved;
}

}  // namespace

Region::~Region() {
  if (data_ != nullptr) munmap(data_, capacity_);
}

void Region::grow(std::size_t bytes) {
  const std::size_t preferred = capacity_ + capacity_ / 2;
  if (bytes > kLargestRegion ||
      !((preferred > bytes && try_resize(preferred)) || try_resize(bytes))) {
    fail<OutOfMemory>("allocate", "the system refused a block of ", bytes, " bytes");
  }
}

bool Region::try_resize(std::size_t bytes) {
  static const auto kPage = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  bytes = round_up(bytes, kPage);
  const bool huge = bytes >= huge_from_;
  if (huge) bytes = round_up(bytes, kHugePage);
  void* data = nullptr;
  if (data_ != nullptr) {
    if (huge) data_ = make_room(data_, capacity_, bytes);
    data = mremap(data_, capacity_, bytes, MREMAP_MAYMOVE);
    if (data == MAP_FAILED) return false;
  } else {
    data = (huge ? map_aligned : map)(bytes, PROT_READ | PROT_WRITE);
  }
  if (data == nullptr) return false;
  if (huge && capacity_ < huge_from_) {
    madvise(data, bytes, MADV_HUGEPAGE);
    // The first rows tend to be the hottest, so they should not stay on small pages.
    if (capacity_ > 0) madvise(data, kHugePage, kAdviseCollapse);
  }
  data_ = data;
  capacity_ = bytes;
  return true;
}

void Region::release_front(std::size_t bytes) noexcept {
  bytes = std::min(bytes, capacity_) / kHugePage * kHugePage;
  if (bytes > 0) madvise(data_, bytes, MADV_DONTNEED);
}

}  // namespace keyrow
