// Turns CUDA's status codes into exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>

#include "base/error.h"
#include "cuda/platform.h"

namespace keyrow::gpu::platform {

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  const bool wrong_build = status == cudaErrorNoKernelImageForDevice;
  fail<std::runtime_error>("cuda", action, " failed: ", cudaGetErrorString(status),
                           wrong_build ? ". Build again with this GPU in CUDAARCHS" : "");
}

inline cudaStream_t native(Stream stream) { return static_cast<cudaStream_t>(stream); }

}  // namespace keyrow::gpu::platform
