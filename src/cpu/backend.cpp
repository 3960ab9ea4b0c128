// The CPU behind the back-end interface.
#include "backend/backend.h"

#include <algorithm>
#include <array>

#include "base/exact_sum.h"
#include "base/parallel.h"
#include "cpu/gather.h"
#include "cpu/gradient_sums.h"
#include "cpu/interaction.h"
#include "cpu/lookup.h"
#include "cpu/store.h"

namespace keyrow {
namespace cpu {
namespace {

double sum_of_squares(const float* values, std::size_t count) {
  std::array<double, 4> sums = {};
  std::size_t i = 0;
  for (; i + 4 <= count; i += 4) {
    for (std::size_t lane = 0; lane < 4; ++lane)
      sums[lane] += double{values[i + lane]} * values[i + lane];
  }
  for (; i < count; ++i) sums[0] += double{values[i]} * values[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

class CpuBackend final : public Backend {
 public:
  std::unique_ptr<Store> make_store(const TableOptions& options,
                                    const math::InitialRule& initial) const override {
    return std::make_unique<CpuStore>(options, initial);
  }

  std::shared_ptr<const DevicePlan> lookup(const LookupRequest& request) const override {
    return cpu::lookup(request);
  }

  Gradient keep(const Gradient& given) const override {
    if (given.owner) return given;
    const MatrixView<const float> gradient = given.values;
    const std::size_t columns = gradient.columns;
    const std::size_t rows = std::min(gradient.rows, gradient.stride == 0 ? 1 : gradient.rows);
    const auto values = std::make_shared<Buffer<float>>(rows * columns);
    parallel_ranges(rows, (1 << 16) / columns, [&](std::size_t begin, std::size_t end) {
      for (std::size_t r = begin; r < end; ++r) {
        std::copy_n(gradient.data + r * gradient.stride, columns, values->data() + r * columns);
      }
    });
    return {{values->data(), gradient.rows, columns, gradient.stride == 0 ? 0 : columns}, values};
  }

  void weight_gradient(const DevicePlan& plan, MatrixView<const float> gradient,
                       std::span<float> result) const override {
    cpu::weight_gradient(static_cast<const CpuPlan&>(plan), gradient, result);
  }

  void step(std::span<const StepJob> jobs, const std::function<void()>& ready) const override {
    reserve_retention(jobs);
    for_each_gradient_sum(jobs, ready, [&](const SumBlock& block) {
      const StepJob& job = jobs[block.job];
      const CpuStore& store = store_of(job);
      const std::size_t skipped =
          kernels().update({.rows = store.rows().view(),
                            .coefficients = job.coefficients,
                            .noise_seed = derive(store.initial().seed, job.step),
                            .ids = block.ids,
                            .count = block.count,
                            .sums = block.sums,
                            .scratch = block.scratch,
                            .is_first = block.is_first});
      if (skipped > 0) store.count_skipped(skipped);
      for (std::size_t i = 0; store.changes().started() && i < block.count; ++i) {
        store.changes().note_change(block.ids[i]);
      }
    });
    retain(jobs);
  }

  std::vector<double> squared_norms(std::span<const StepJob> jobs) const override {
    std::vector<ExactSum> sums(num_threads() * jobs.size());
    for_each_gradient_sum(
        jobs, [] {},
        [&](const SumBlock& block) {
          const std::size_t dim = store_of(jobs[block.job]).dim();
          ExactSum& sum = sums[block.worker * jobs.size() + block.job];
          for (std::size_t i = 0; i < block.count; ++i) {
            sum.add(sum_of_squares(block.sums + i * dim, dim));
          }
        });
    for (std::size_t i = jobs.size(); i < sums.size(); ++i) sums[i % jobs.size()].add(sums[i]);
    std::vector<double> totals(jobs.size());
    for (std::size_t j = 0; j < jobs.size(); ++j) totals[j] = sums[j].value();
    return totals;
  }

  void gather(MatrixView<const char> matrix, IntView index,
              MatrixView<char> output) const override {
    cpu::gather(matrix, index, output);
  }
  void sum_by_index(MatrixView<const float> rows, IntView index,
                    MatrixView<float> sums) const override {
    cpu::sum_by_index(rows, index, sums);
  }
  void sum_by_index(MatrixView<const double> rows, IntView index,
                    MatrixView<double> sums) const override {
    cpu::sum_by_index(rows, index, sums);
  }

  void interact(const Vectors<const float>& vectors, MatrixView<float> result) const override {
    cpu::interact(vectors, result);
  }
  void interaction_gradient(const Vectors<const float>& vectors, MatrixView<const float> upstream,
                            const Vectors<float>& gradients) const override {
    cpu::interaction_gradient(vectors, upstream, gradients);
  }
};

}  // namespace
}  // namespace cpu

const Backend& cpu_backend() {
  static const cpu::CpuBackend kBackend;
  return kBackend;
}

}  // namespace keyrow
