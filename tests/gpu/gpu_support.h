// Arrays in GPU memory, for tests that run on a GPU or on the harness.
#pragma once

#include "cuda/call.h"
#include "support.h"

namespace keyrow::test {

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!on_gpu()) GTEST_SKIP() << "KEYROW_TEST_DEVICE is not cuda";
    validate(device());
  }
  void TearDown() override {
    set_cuda_stream_source(nullptr);
    synchronize();
  }
};

// It starts `skew` elements after an aligned address.
template <class T>
class GpuArray {
 public:
  explicit GpuArray(const std::vector<T>& values, std::size_t skew = 0, int index = 0)
      : size_(values.size()), skew_(skew), index_(index) {
    const gpu::DeviceScope scope(index_);
    memory_ = {gpu::platform::allocate((size_ + skew) * sizeof(T) + 1), [index](void* memory) {
                 const gpu::DeviceScope own(index);
                 gpu::platform::release(memory);
               }};
    transfer(data(), values.data());
  }

  T* data() const { return static_cast<T*>(memory_.get()) + skew_; }
  std::size_t size() const { return size_; }
  IntView ints() const { return {data(), size_}; }
  std::shared_ptr<const void> owner() const { return memory_; }

  // After all work on the GPU.
  std::vector<T> read() const {
    const gpu::DeviceScope scope(index_);
    gpu::platform::wait_for_device();
    std::vector<T> values(size_);
    transfer(values.data(), data());
    return values;
  }

 private:
  void transfer(T* to, const T* from) const {
    if (size_ > 0) gpu::platform::copy(nullptr, to, from, size_ * sizeof(T));
    gpu::platform::wait(nullptr);
  }

  std::shared_ptr<void> memory_;
  std::size_t size_;
  std::size_t skew_;
  int index_;
};

// A sequence lookup with all arrays on the GPU, made ready without running it.
class GpuRows {
 public:
  GpuRows(const Table& table, const Keys& keys, float gradient)
      : features_{Feature{table}},
        keys_(keys),
        output_(Floats(keys.size() * table.dim())),
        gradient_(Floats(output_.size(), gradient)) {}

  Plan look_up() const {
    const MatrixView<float> view = {output_.data(), keys_.size(), features_[0].table.dim()};
    return lookup_sequences(features_, {keys_.ints(), {}, BagFormat::kUniform, 1, 1}, {&view, 1});
  }
  void backward(const Plan& plan) const {
    keyrow::backward(
        plan, {{gradient_.data(), keys_.size(), features_[0].table.dim()}, gradient_.owner()});
  }
  const GpuArray<float>& output() const { return output_; }
  const GpuArray<float>& gradient() const { return gradient_; }

 private:
  std::vector<Feature> features_;
  GpuArray<Key> keys_;
  GpuArray<float> output_;
  GpuArray<float> gradient_;
};

}  // namespace keyrow::test
