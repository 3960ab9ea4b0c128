#include "cuda/call.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/parallel.h"
#include "cuda/tasks/transfer.h"
#include "keyrow/device.h"

namespace keyrow {
namespace {

std::atomic<void* (*)(int)> stream_source = nullptr;

}  // namespace

void set_cuda_stream_source(void* (*source)(int index)) { stream_source = source; }

namespace gpu {
namespace {

std::mutex& mutex_of(Context& context, const char* operation) {
  if (context.in_creating_process()) return context.mutex;
  fail<std::runtime_error>(operation,
                           "a GPU cannot be used in a forked child of a process that has "
                           "used it; start the child with 'spawn'");
}

platform::Stream current_stream(int index) {
  const auto source = stream_source.load();
  return source != nullptr ? source(index) : nullptr;
}

}  // namespace

Context::Context(int device_index) : index(device_index), process(getpid()) {
  const DeviceScope scope(index);
  granularity = platform::granularity(index);
  faults.mailbox = static_cast<Mailbox*>(platform::allocate_shared(sizeof(Mailbox)));
  faults.claims = static_cast<std::uint64_t*>(platform::allocate(sizeof(std::uint64_t)));
  if (faults.mailbox == nullptr || faults.claims == nullptr) out_of_memory(sizeof(Mailbox));
  *faults.mailbox = {};
  last_call = platform::create_event();
  platform::clear(nullptr, faults.claims, sizeof(std::uint64_t));
  platform::record(last_call, nullptr);
}

bool Context::in_creating_process() const { return getpid() == process; }

Call::Call(Context& context, const char* operation)
    : context_(context),
      operation_(operation),
      lock_(mutex_of(context, operation)),
      scope_(context.index),
      stream_(current_stream(context.index)) {
  if (platform::is_capturing(stream_)) {
    fail<std::logic_error>(operation, "Keyrow's calls cannot be captured in a CUDA graph");
  }
  // Needed even for the same handle as last time, which may name a new stream or another thread's
  // default one.
  platform::order_after(stream_, context.last_call);
}

Call::~Call() { platform::record(context_.last_call, stream_); }

void Call::write_words(void* to, const void* from, std::size_t count) const {
  WriteWords task = {};
  for (std::size_t at = 0; at < count; at += WriteWords::kMaxWords) {
    const std::size_t size = std::min(WriteWords::kMaxWords, count - at);
    task.to = static_cast<std::uint64_t*>(to) + at;
    std::memcpy(task.words, static_cast<const std::uint64_t*>(from) + at, size * sizeof *task.to);
    launch(size, task);
  }
}

void Call::copy(void* to, const void* from, std::size_t bytes) const {
  if (bytes == 0) return;
  platform::copy(stream_, to, from, bytes);
  platform::wait(stream_);
}

bool Call::is_on_gpu(const void* data) const {
  const int device = platform::device_of(data);
  if (device == platform::kHost || device == context_.index) return device != platform::kHost;
  fail(operation_, "an array is on cuda:", device, ", and the call is for cuda:", context_.index);
}

void Call::raise_fault(bool may_be_own) const {
  Mailbox& mailbox = *context_.faults.mailbox;
  const std::uint64_t posted = std::atomic_ref(mailbox.posted).load(std::memory_order_acquire);
  if (posted == std::atomic_ref(mailbox.taken).load(std::memory_order_relaxed)) return;
  // One bad array may hold many faults. They make one error.
  platform::wait(stream_);
  const BagFault fault = mailbox.fault;
  const bool is_index = mailbox.is_index;
  std::atomic_ref(mailbox.taken).store(posted, std::memory_order_release);
  const char* note =
      may_be_own ? " (in this or an earlier call on the GPU)" : " (in an earlier call on the GPU)";
  if (is_index) report_bad_index(fault.value, fault.position, fault.bound, note);
  report(fault, note);
}

int lane_shift(std::size_t columns) {
  return std::bit_width(std::clamp<std::size_t>(divide_up(columns, 4), 1, 32) - 1);
}

}  // namespace gpu
}  // namespace keyrow
