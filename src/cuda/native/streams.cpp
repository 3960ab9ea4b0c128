// Devices, streams, events and copies.
#include "cuda/native/driver.h"

namespace keyrow::gpu::platform {
namespace {

cudaEvent_t native_event(Event event) { return static_cast<cudaEvent_t>(event); }

}  // namespace

void check_device(int index) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    fail<std::runtime_error>("device", "cuda:", index,
                             " cannot be used: there is no GPU with a driver for CUDA ",
                             CUDART_VERSION / 1000, " (", cudaGetErrorString(status), ")");
  }
  if (index >= count) {
    fail<std::runtime_error>("device", "there is no cuda:", index, " among ", count, " GPUs");
  }
}

// It saves the context, since restoring the device's index would start one on GPU 0 for a thread
// that had none.
void* enter(int index) {
  CUcontext previous = nullptr;
  driver().get_context(&previous);
  check(cudaSetDevice(index), "choosing the GPU");
  return previous;
}

void leave(void* previous) noexcept {
  if (previous != nullptr) driver().set_context(static_cast<CUcontext>(previous));
}

Event create_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  return event;
}

void record(Event event, Stream stream) noexcept {
  cudaEventRecord(native_event(event), native(stream));  // The next launch reports a failure.
}

bool has_happened(Event event) {
  const cudaError_t status = cudaEventQuery(native_event(event));
  if (status != cudaErrorNotReady) check(status, "a kernel");
  cudaGetLastError();
  return status == cudaSuccess;
}

void order_after(Stream stream, Event event) {
  check(cudaStreamWaitEvent(native(stream), native_event(event), 0), "ordering streams");
}

bool is_capturing(Stream stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(native(stream), &status), "reading the stream");
  return status != cudaStreamCaptureStatusNone;
}

void wait(Stream stream) { check(cudaStreamSynchronize(native(stream)), "a kernel"); }

void wait_for_device() noexcept {
  if (cudaDeviceSynchronize() != cudaSuccess) cudaGetLastError();
}

void clear(Stream stream, void* data, std::size_t bytes) {
  check(cudaMemsetAsync(data, 0, bytes, native(stream)), "clearing");
}

void copy(Stream stream, void* to, const void* from, std::size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, native(stream)), "copying");
}

void spread(Stream stream, void* to, std::size_t stride, const void* from, std::size_t bytes,
            std::size_t rows) {
  check(cudaMemcpy2DAsync(to, stride, from, bytes, bytes, rows, cudaMemcpyDefault, native(stream)),
        "copying");
}

}  // namespace keyrow::gpu::platform
