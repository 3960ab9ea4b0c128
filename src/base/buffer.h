// Short-lived memory for outputs, plans and scratch.
//
// Fresh pages cost several times the work that is then done in them, and malloc gives large blocks
// back to the kernel at once. So freed blocks wait in a pool for the next step.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "base/region.h"

namespace keyrow {

// Uninitialised bytes, aligned to a cache line.
class Block {
 public:
  Block() = default;
  Block(std::size_t count, std::size_t item_bytes);
  Block(Block&& other) noexcept { swap(other); }
  Block& operator=(Block&& other) noexcept {
    Block(std::move(other)).swap(*this);
    return *this;
  }
  ~Block();

  void* data() const { return data_; }

 private:
  void swap(Block& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(small_bytes_, other.small_bytes_);
    std::swap(region_, other.region_);
  }

  void* data_ = nullptr;
  std::size_t small_bytes_ = 0;
  Region region_;  // Empty for a small block.
};

template <class T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  Buffer() = default;
  explicit Buffer(std::size_t count) : block_(count, sizeof(T)) {}

  T* data() const { return static_cast<T*>(block_.data()); }
  T& operator[](std::size_t i) const { return data()[i]; }

 private:
  Block block_;
};

// Frees the blocks that wait to be used again.
void empty_pool() noexcept;

}  // namespace keyrow
