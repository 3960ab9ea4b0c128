// The caller's arrays as kernels can reach them: in place if they are on the GPU, or else through a
// buffer, in slices if need be.
#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include "cuda/call.h"

namespace keyrow::gpu {

template <class T>
class StagedInput {
 public:
  // A slice has up to `max_rows`.
  StagedInput(const Call& call, MatrixView<const T> matrix, std::size_t max_rows)
      : call_(call), matrix_(matrix) {
    if (extent(matrix.rows) > 0 && !call.is_on_gpu(matrix.data)) {
      buffer_ = call.buffer<T>(extent(std::min(max_rows, matrix.rows)));
    }
  }

  // These rows on the GPU, with the stride of the matrix.
  const T* slice(std::size_t first, std::size_t count) const {
    if (extent(count) == 0) return nullptr;
    const T* data = matrix_.data + first * matrix_.stride;
    if (buffer_.data() == nullptr) return data;
    call_.copy(buffer_.data(), data, extent(count) * sizeof(T));
    return buffer_.data();
  }

 private:
  std::size_t extent(std::size_t rows) const {
    return rows == 0 || matrix_.columns == 0 ? 0 : (rows - 1) * matrix_.stride + matrix_.columns;
  }

  const Call& call_;
  MatrixView<const T> matrix_;
  Buffer<T> buffer_;
};

template <class T>
class StagedOutput {
 public:
  StagedOutput(const Call& call, MatrixView<T> matrix, std::size_t max_rows)
      : call_(call), matrix_(matrix) {
    if (matrix.rows * matrix.columns > 0 && !call.is_on_gpu(matrix.data)) {
      buffer_ = call.buffer<T>(std::min(max_rows, matrix.rows) * matrix.columns);
    }
  }

  bool is_staged() const { return buffer_.data() != nullptr; }
  std::size_t stride() const { return is_staged() ? matrix_.columns : matrix_.stride; }

  // Where kernels write the rows from `first` on. deliver() then hands them to the caller.
  T* slice(std::size_t first) const {
    return is_staged() ? buffer_.data() : matrix_.data + first * matrix_.stride;
  }
  void deliver(std::size_t first, std::size_t count) const {
    if (!is_staged()) return;
    T* to = matrix_.data + first * matrix_.stride;
    const std::size_t bytes = matrix_.columns * sizeof(T);
    if (count == 1 || matrix_.stride == matrix_.columns) {
      return call_.copy(to, buffer_.data(), count * bytes);
    }
    platform::spread(call_.stream(), to, matrix_.stride * sizeof(T), buffer_.data(), bytes, count);
    platform::wait(call_.stream());
  }

 private:
  const Call& call_;
  MatrixView<T> matrix_;
  Buffer<T> buffer_;
};

class StagedInts {
 public:
  StagedInts(const Call& call, IntView values, std::size_t max_slice)
      : bytes_(values.visit([](const auto* data) { return sizeof *data; })),
        size_(values.size()),
        slice_size_(std::min(max_slice, size_)),
        input_(call, {static_cast<const char*>(values.data()), size_, bytes_}, max_slice) {}
  StagedInts(const Call& call, IntView values) : StagedInts(call, values, values.size()) {}

  // Slices for arrays that take `row_bytes` for each of these values.
  static StagedInts sliced(const Call& call, IntView values, std::size_t row_bytes) {
    constexpr std::size_t kSliceBytes = std::size_t{64} << 20;
    return {call, values, std::max<std::size_t>(kSliceBytes / (row_bytes + 64), 1)};
  }

  std::size_t slice_size() const { return slice_size_; }
  Ints all() const { return {input_.slice(0, size_), bytes_ == 8}; }

  // Calls visit(first, count, values) for each slice.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (std::size_t first = 0; first < size_; first += slice_size_) {
      const std::size_t count = std::min(slice_size_, size_ - first);
      visit(first, count, Ints{input_.slice(first, count), bytes_ == 8});
    }
  }

 private:
  std::size_t bytes_;
  std::size_t size_;
  std::size_t slice_size_;
  StagedInput<char> input_;
};

// A copy that outlives the caller's array. It waits only if that is on the host.
template <class T>
Buffer<T> copy_to_gpu(const Call& call, std::span<const T> values) {
  if (values.empty()) return {};
  const bool is_there = call.is_on_gpu(values.data());
  Buffer<T> copy = call.buffer<T>(values.size());
  platform::copy(call.stream(), copy.data(), values.data(), values.size_bytes());
  if (!is_there) platform::wait(call.stream());
  return copy;
}

// Whether each group of four columns can be reached in one access.
template <class T>
bool allows_quads(const T* data, std::size_t stride, std::size_t columns) {
  return reinterpret_cast<std::uintptr_t>(data) % 16 == 0 && stride % 4 == 0 && columns % 4 == 0;
}

}  // namespace keyrow::gpu
