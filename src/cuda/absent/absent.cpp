// What a build without CUDA answers when it is asked for a GPU.
#include "backend/backend.h"
#include "backend/routing.h"
#include "base/error.h"

namespace keyrow {

namespace {

[[noreturn]] void refuse_gpu(int index) {
  fail<std::runtime_error>(
      "device", "cuda:", index,
      " cannot be used: Keyrow was built without CUDA. Install the CUDA toolkit, put nvcc on the "
      "PATH, and build again with KEYROW_CUDA=ON");
}

}  // namespace

const Backend& cuda_backend(int index) { refuse_gpu(index); }
const Router& cuda_router(int index) { refuse_gpu(index); }

bool is_gpu_memory(const void* /*data*/) { return false; }
void set_cuda_stream_source(void* (* /*source*/)(int)) {}
void synchronize() {}

}  // namespace keyrow
