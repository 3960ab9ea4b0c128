// Zeroed memory straight from the kernel, which grows without copying.
#pragma once

#include <cstddef>
#include <utility>

namespace keyrow {

// Pages take up memory only once they are touched. A large region uses huge pages.
class Region {
 public:
  static constexpr std::size_t kHugePage = std::size_t{2} << 20;

  Region() = default;
  // From `huge_from` bytes on, the region is rounded up to whole huge pages.
  explicit Region(std::size_t bytes, std::size_t huge_from = kHugePage / 4)
      : huge_from_(huge_from) {
    reserve(bytes);
  }
  Region(Region&& other) noexcept { swap(other); }
  Region& operator=(Region&& other) noexcept {
    Region(std::move(other)).swap(*this);
    return *this;
  }
  ~Region();

  // release() gives up the mapping, and adopt() takes it back, given its capacity().
  void* release() noexcept {
    capacity_ = 0;
    return std::exchange(data_, nullptr);
  }
  static Region adopt(void* data, std::size_t capacity) noexcept {
    Region region;
    region.data_ = data;
    region.capacity_ = capacity;
    return region;
  }

  // Makes room for at least `bytes`, or throws OutOfMemory. Either way the contents stay, but
  // their address may change: the kernel moves page tables, not data.
  void reserve(std::size_t bytes) {
    if (bytes > capacity_) grow(bytes);
  }

  // Gives the whole huge pages among the first `bytes` back to the kernel.
  void release_front(std::size_t bytes) noexcept;

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }
  std::size_t capacity() const { return capacity_; }

 private:
  void grow(std::size_t bytes);
  bool try_resize(std::size_t bytes);
  void swap(Region& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(capacity_, other.capacity_);
    std::swap(huge_from_, other.huge_from_);
  }

  void* data_ = nullptr;
  std::size_t capacity_ = 0;
  std::size_t huge_from_ = kHugePage / 4;
};

}  // namespace keyrow
