// Views of the caller's memory. A view owns nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>

namespace keyrow {

// The user's id. Every value is a valid key; none is reserved.
using Key = std::int64_t;

// A row-major matrix whose rows start `stride` elements apart.
template <class T>
struct MatrixView {
  T* data = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t stride = columns;
};

// Contiguous int32 or int64 values. Converts from a vector, array or span of either.
class IntView {
 public:
  IntView() = default;
  IntView(const std::int32_t* data, std::size_t size) : data_(data), size_(size), wide_(false) {}
  IntView(const std::int64_t* data, std::size_t size) : data_(data), size_(size) {}
  template <std::ranges::contiguous_range Range>
  IntView(const Range& values) : IntView(std::ranges::data(values), std::ranges::size(values)) {}

  const void* data() const { return data_; }
  std::size_t size() const { return size_; }

  // Calls `function` with the data as a pointer of its true type.
  template <class Function>
  decltype(auto) visit(Function&& function) const {
    return wide_ ? function(static_cast<const std::int64_t*>(data_))
                 : function(static_cast<const std::int32_t*>(data_));
  }

  std::int64_t operator[](std::size_t i) const {
    return visit([i](const auto* data) -> std::int64_t { return data[i]; });
  }

  IntView subview(std::size_t first, std::size_t count) const {
    return visit([=](const auto* data) { return IntView(data + first, count); });
  }

 private:
  const void* data_ = nullptr;
  std::size_t size_ = 0;
  bool wide_ = true;
};

}  // namespace keyrow
