// Short-lived GPU memory for plans and scratch.
//
// All of Keyrow's work on a GPU runs in the order of its calls. So a block may go back to the pool
// as soon as its last use is queued.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <utility>

namespace keyrow::gpu {

class Pool {
 public:
  struct Block {
    void* data;
    std::size_t bytes;
    std::uint64_t since;
  };
  using Handle = std::list<Block>::iterator;

  // These two need the GPU to be the current device.
  Handle take(std::size_t bytes);
  void clear() noexcept;

  void give_back(Handle block) noexcept;

 private:
  std::list<Block> used_;
  std::list<Block> idle_;  // Oldest first.
  std::uint64_t requests_ = 0;
};

// Uninitialised. The host never reads or writes through data().
template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(Pool& pool, std::size_t count) {
    if (count == 0) return;
    block_ = pool.take(count * sizeof(T));
    pool_ = &pool;
  }
  Buffer(Buffer&& other) noexcept
      : pool_(std::exchange(other.pool_, nullptr)), block_(other.block_) {}
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(block_, other.block_);
    return *this;
  }
  ~Buffer() {
    if (pool_ != nullptr) pool_->give_back(block_);
  }

  T* data() const { return pool_ != nullptr ? static_cast<T*>(block_->data) : nullptr; }

 private:
  Pool* pool_ = nullptr;
  Pool::Handle block_ = {};
};

[[noreturn]] void out_of_memory(std::size_t bytes);

}  // namespace keyrow::gpu
