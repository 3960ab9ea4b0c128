// The state of one GPU, and the scope in which one call has it to itself.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <mutex>
#include <span>
#include <vector>

#include "cuda/platform.h"
#include "cuda/pool.h"
#include "cuda/views.h"

namespace keyrow::gpu {

// Never destroyed: tables and plans may outlive static destructors.
struct Context {
  explicit Context(int device_index);

  // Runs `cleanup` with this GPU as the current device, unless that is impossible: in a forked
  // child, or at exit.
  template <class Cleanup>
  void clean_up(const Cleanup& cleanup) const noexcept;
  bool in_creating_process() const;

  const int index;
  const pid_t process;
  std::size_t granularity = 0;
  Pool pool;
  FaultChannel faults = {};
  std::atomic<std::size_t> sets = 0;  // Live KeySets. The pool is emptied after the last.

  std::mutex mutex;  // Held by a Call.
  platform::Event last_call = nullptr;
};

class DeviceScope {
 public:
  explicit DeviceScope(int index) : previous_(platform::enter(index)) {}
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() { platform::leave(previous_); }

 private:
  void* previous_;
};

template <class Cleanup>
void Context::clean_up(const Cleanup& cleanup) const noexcept {
  if (!in_creating_process()) return;
  try {
    const DeviceScope scope(index);
    cleanup();
  } catch (const std::exception&) {  // The driver takes the memory back when the process ends.
  }
}

// Its work goes on the thread's current stream, after that of all earlier calls on this GPU.
//
// To change nothing when it is refused, a call takes all its buffers before its first launch that
// changes a table. Launches, and write(), allocate nothing.
class Call {
 public:
  Call(Context& context, const char* operation);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  Context& context() const { return context_; }
  const char* operation() const { return operation_; }
  platform::Stream stream() const { return stream_; }

  template <class Task>
  void launch(std::size_t count, const Task& task) const {
    if (count > 0) platform::launch(stream_, count, task);
  }

  template <class T>
  Buffer<T> buffer(std::size_t count) const {
    return {context_.pool, count};
  }
  template <class T>
  Buffer<T> zeros(std::size_t count) const {
    Buffer<T> result = buffer<T>(count);
    clear(result.data(), count);
    return result;
  }
  template <class T>
  void clear(T* data, std::size_t count) const {
    if (count > 0) platform::clear(stream_, data, count * sizeof(T));
  }

  // These two copy a few items to the GPU, without waiting.
  template <class T>
  void write(T* to, std::span<const T> items) const {
    static_assert(sizeof(T) % sizeof(std::uint64_t) == 0);
    write_words(to, items.data(), items.size_bytes() / sizeof(std::uint64_t));
  }
  template <class T>
  Buffer<T> upload(const std::vector<T>& items) const {
    Buffer<T> result = buffer<T>(items.size());
    write<T>(result.data(), items);
    return result;
  }

  // These wait for the stream.
  void copy(void* to, const void* from, std::size_t bytes) const;
  template <class T>
  T read(const T* from) const {
    T value;
    copy(&value, from, sizeof value);
    return value;
  }

  // Whether the caller's array lies on this GPU, and not on the host. Another GPU is an error.
  bool is_on_gpu(const void* data) const;

  // Throws what a kernel has found wrong with the input of an earlier call. A call that has
  // waited for the check of its own input says so.
  void raise_fault(bool may_be_own = false) const;

 private:
  void write_words(void* to, const void* from, std::size_t count) const;

  Context& context_;
  const char* operation_;
  std::unique_lock<std::mutex> lock_;
  DeviceScope scope_;
  platform::Stream stream_;
};

// The `shift` of a task whose items have this many columns; see kernels/all.h.
int lane_shift(std::size_t columns);

}  // namespace keyrow::gpu
