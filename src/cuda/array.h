// GPU memory that grows without copying: further pieces are mapped behind it.
#pragma once

#include <cstddef>
#include <vector>

#include "cuda/call.h"

namespace keyrow::gpu {

class Array {
 public:
  explicit Array(Context& context) : context_(context) {}
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array();

  // New bytes are zero. The address changes only when the reserved range of addresses is used up,
  // and that waits for the GPU.
  void reserve(const Call& call, std::size_t bytes);

  // Undoes the growth since capacity() had this value.
  void shrink_to(std::size_t capacity) noexcept;

  void swap(Array& other) noexcept;

  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(first_);
  }
  std::size_t capacity() const { return capacity_; }

 private:
  struct Mapped {
    platform::Piece piece;
    std::size_t offset;
    std::size_t bytes;
  };

  void move_to_addresses_for(std::size_t bytes);

  Context& context_;
  std::byte* first_ = nullptr;
  std::size_t addresses_ = 0;
  std::size_t capacity_ = 0;
  std::vector<Mapped> pieces_;
};

}  // namespace keyrow::gpu
