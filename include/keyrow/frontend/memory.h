// Host memory from the engine's pool, for a front end's outputs and scratch arrays.
//
// Fresh pages cost several times the work that is then done in them, and malloc gives large blocks
// back to the kernel at once. So freed blocks wait in a pool for the next step.
#pragma once

#include <cstddef>
#include <span>
#include <utility>

namespace keyrow {

// Owns uninitialised bytes, aligned to a cache line. Any thread may destroy it, even at exit.
class Block {
 public:
  Block() = default;
  // Both throw std::bad_alloc if the memory is not there, or the size overflows.
  Block(std::size_t count, std::size_t item_bytes);
  static Block of_shape(std::span<const std::size_t> shape, std::size_t item_bytes);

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
    std::swap(bytes_, other.bytes_);
  }

  void* data_ = nullptr;
  std::size_t bytes_ = 0;
};

// Throws OutOfMemory unless the machine, the control group and the limit on address space all leave
// this process `bytes` more. It reserves nothing.
void require_memory(std::size_t bytes);

}  // namespace keyrow
