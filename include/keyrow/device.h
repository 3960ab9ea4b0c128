// Where a table lives, and how calls on a GPU are ordered.
//
// A call on a GPU table takes each array in that GPU's memory or in the host's. If all are on the
// GPU, lookups, backward passes and steps only queue work on the current stream. Otherwise the call
// copies, and waits for its copies. A table on the CPU takes host memory only.
//
// Keyrow's work on one GPU runs in the order of the calls, on whichever streams they were made. A
// stream on which backward() was called must live until the step.
#pragma once

#include <cstdint>

namespace keyrow {

enum class DeviceType : std::uint8_t { kCpu, kCuda };

struct Device {
  DeviceType type = DeviceType::kCpu;
  int index = 0;

  friend bool operator==(const Device&, const Device&) = default;
};

// Throws std::runtime_error, naming what is missing, unless a table can live on this device.
void validate(Device device);

// `source` returns the calling thread's current cudaStream_t on a GPU, and is asked at every call.
// Without one, all work goes on the default stream.
void set_cuda_stream_source(void* (*source)(int index));

// Waits for all of Keyrow's work on all GPUs.
//
// A lookup whose bags lie in GPU memory returns before they are checked. If they are bad, it reads
// zeros and changes no row, and its error is thrown by a later lookup on that GPU or by this call.
// Errors that occur while one is waiting to be thrown are not reported.
void synchronize();

}  // namespace keyrow
