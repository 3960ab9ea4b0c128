// A CUDA GPU behind the back-end interface.
#include "backend/backend.h"

#include <array>
#include <atomic>

#include "base/error.h"
#include "cuda/gather.h"
#include "cuda/interaction.h"
#include "cuda/lookup.h"
#include "cuda/router.h"
#include "cuda/step.h"

namespace keyrow {
namespace gpu {
namespace {

class GpuBackend final : public Backend {
 public:
  explicit GpuBackend(int index) : context_(index), router_(context_) {}

  std::unique_ptr<Store> make_store(const TableOptions& options,
                                    const math::InitialRule& initial) const override {
    return std::make_unique<GpuStore>(Call(context_, "table"), options, initial);
  }

  std::shared_ptr<const DevicePlan> lookup(const LookupRequest& request) const override {
    return gpu::lookup(Call(context_, "lookup"), request);
  }

  Gradient keep(const Gradient& gradient) const override {
    return gpu::keep(Call(context_, "backward"), gradient);
  }

  void weight_gradient(const DevicePlan& plan, MatrixView<const float> gradient,
                       std::span<float> result) const override {
    gpu::weight_gradient(Call(context_, "backward"), static_cast<const GpuPlan&>(plan), gradient,
                         result);
  }

  void step(std::span<const StepJob> jobs, const std::function<void()>& ready) const override {
    gpu::step(Call(context_, "step"), jobs, ready);
  }

  std::vector<double> squared_norms(std::span<const StepJob> jobs) const override {
    return gpu::squared_norms(Call(context_, "gradient_norm"), jobs);
  }

  void gather(MatrixView<const char> matrix, IntView index,
              MatrixView<char> output) const override {
    gpu::gather(Call(context_, "gather"), matrix, index, output);
  }
  void sum_by_index(MatrixView<const float> rows, IntView index,
                    MatrixView<float> sums) const override {
    gpu::sum_by_index(Call(context_, "gather"), rows, index, sums);
  }
  void sum_by_index(MatrixView<const double> rows, IntView index,
                    MatrixView<double> sums) const override {
    gpu::sum_by_index(Call(context_, "gather"), rows, index, sums);
  }

  void interact(const Vectors<const float>& vectors, MatrixView<float> result) const override {
    gpu::interact(Call(context_, "dot_interaction"), vectors, result);
  }
  void interaction_gradient(const Vectors<const float>& vectors, MatrixView<const float> upstream,
                            const Vectors<float>& gradients) const override {
    gpu::interaction_gradient(Call(context_, "dot_interaction"), vectors, upstream, gradients);
  }

  const Router& router() const { return router_; }
  bool in_creating_process() const { return context_.in_creating_process(); }

  void synchronize() const {
    const Call call(context_, "synchronize");
    platform::wait(call.stream());
    call.raise_fault();
  }

 private:
  mutable Context context_;
  GpuRouter router_;
};

std::array<std::atomic<const GpuBackend*>, 64> backends;
std::atomic<const GpuBackend*> any_backend = nullptr;

}  // namespace
}  // namespace gpu

const Backend& cuda_backend(int index) {
  if (index < 0 || index >= std::ssize(gpu::backends)) {
    fail("device", "a GPU's index, ", index, ", must be from 0 to ", gpu::backends.size() - 1);
  }
  std::atomic<const gpu::GpuBackend*>& backend = gpu::backends[index];
  if (backend == nullptr) {
    gpu::platform::check_device(index);
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    if (backend == nullptr) gpu::any_backend = backend = new gpu::GpuBackend(index);
  }
  return *backend;
}

const Router& cuda_router(int index) {
  return static_cast<const gpu::GpuBackend&>(cuda_backend(index)).router();
}

bool is_gpu_memory(const void* data) {
  const gpu::GpuBackend* backend = gpu::any_backend;
  return backend != nullptr && data != nullptr && backend->in_creating_process() &&
         gpu::platform::device_of(data) != gpu::platform::kHost;
}

void synchronize() {
  for (const gpu::GpuBackend* backend : gpu::backends) {
    if (backend != nullptr && backend->in_creating_process()) backend->synchronize();
  }
}

}  // namespace keyrow
