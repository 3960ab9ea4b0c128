// The harness's GPU memory. It starts out as garbage, and unmapped addresses fault.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>

#include "harness.h"
#include "queue.h"

namespace keyrow::harness {
namespace {

constexpr int kGarbage = 0xa5;
constexpr std::align_val_t kAlignment{256};

struct Range {
  std::size_t bytes;
  int device;
};

struct Memory {
  std::mutex mutex;
  std::map<const std::byte*, Range, std::greater<>> ranges;
  std::size_t used = 0;
  std::size_t limit = std::size_t{8} << 30;
  int file = memfd_create("keyrow-harness", MFD_CLOEXEC);  // Holds all pieces.
  std::size_t file_bytes = 0;
};

Memory& memory() {
  static Memory& instance = *new Memory;
  return instance;
}

}  // namespace

std::size_t used_bytes() {
  const std::lock_guard lock(memory().mutex);
  return memory().used;
}

void limit_memory(std::size_t bytes) {
  const std::lock_guard lock(memory().mutex);
  memory().limit = bytes;
}

}  // namespace keyrow::harness

namespace keyrow::gpu::platform {

using harness::memory;

int device_of(const void* data) {
  const std::lock_guard lock(memory().mutex);
  const auto* byte = static_cast<const std::byte*>(data);
  const auto found = memory().ranges.lower_bound(byte);
  if (found == memory().ranges.end() || byte >= found->first + found->second.bytes) return kHost;
  return found->second.device;
}

void* allocate(std::size_t bytes) {
  const std::lock_guard lock(memory().mutex);
  if (memory().used + bytes > memory().limit) return nullptr;
  std::byte* data = nullptr;
  try {
    data = static_cast<std::byte*>(::operator new(bytes, harness::kAlignment));
    memory().ranges[data] = {bytes, harness::current_device()};
  } catch (const std::bad_alloc&) {
    ::operator delete(data, harness::kAlignment);
    return nullptr;
  }
  memory().used += bytes;
  return std::memset(data, harness::kGarbage, bytes);
}

void release(void* data) noexcept {
  wait_for_device();
  const std::lock_guard lock(memory().mutex);
  memory().used -= memory().ranges.extract(static_cast<std::byte*>(data)).mapped().bytes;
  ::operator delete(data, harness::kAlignment);
}

void* allocate_shared(std::size_t bytes) { return std::malloc(bytes); }

void release_shared(void* data) noexcept {
  wait_for_device();
  std::free(data);
}

std::size_t granularity(int /*index*/) { return sysconf(_SC_PAGESIZE); }

std::byte* reserve_addresses(std::size_t bytes) {
  void* first = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return first == MAP_FAILED ? nullptr : static_cast<std::byte*>(first);
}

void release_addresses(std::byte* first, std::size_t bytes) noexcept { munmap(first, bytes); }

bool create_piece(int /*index*/, std::size_t bytes, Piece& piece) {
  const std::lock_guard lock(memory().mutex);
  if (memory().used + bytes > memory().limit) return false;
  piece = memory().file_bytes;
  if (ftruncate(memory().file, memory().file_bytes += bytes) != 0) return false;
  void* data = mmap(nullptr, bytes, PROT_WRITE, MAP_SHARED | MAP_POPULATE, memory().file, piece);
  if (data == MAP_FAILED) return false;
  munmap(std::memset(data, harness::kGarbage, bytes), bytes);
  memory().used += bytes;
  return true;
}

void destroy_piece(Piece piece, std::size_t bytes) noexcept {
  const std::lock_guard lock(memory().mutex);
  fallocate(memory().file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, piece, bytes);
  memory().used -= bytes;
}

bool map(int /*index*/, Piece piece, std::byte* at, std::size_t bytes) {
  const int flags = MAP_SHARED | MAP_FIXED | MAP_POPULATE;
  return mmap(at, bytes, PROT_READ | PROT_WRITE, flags, memory().file, piece) != MAP_FAILED;
}

void unmap(std::byte* at, std::size_t bytes) noexcept {
  static_cast<void>(mmap(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
}

}  // namespace keyrow::gpu::platform
