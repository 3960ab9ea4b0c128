// Typed arrays in pooled memory, for plans and scratch.
#pragma once

#include <cstddef>
#include <type_traits>

#include "keyrow/frontend/memory.h"

namespace keyrow {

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
