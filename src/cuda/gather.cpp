#include "cuda/gather.h"

#include <bit>
#include <limits>

#include "base/error.h"
#include "base/parallel.h"
#include "cuda/grouping.h"
#include "cuda/staging.h"
#include "cuda/tasks/sums.h"
#include "cuda/tasks/transfer.h"

namespace keyrow::gpu {

void copy_rows(const Call& call, MatrixView<const char> matrix, Ints index, std::size_t count,
               char* output) {
  const auto with = [&]<class Unit>(Unit) {
    const std::size_t units = std::clamp<std::size_t>(matrix.columns / sizeof(Unit), 1, 1024);
    const int shift = std::bit_width(units - 1);
    call.launch(divide_up(count, kGatherRun) << shift,
                GatherRows<Unit>{matrix.data, matrix.rows, matrix.stride, matrix.columns, index,
                                 count, output, call.context().faults, shift});
  };
  // The widest unit to which everything is aligned.
  switch (std::countr_zero(reinterpret_cast<std::uintptr_t>(matrix.data) |
                           reinterpret_cast<std::uintptr_t>(output) | matrix.stride |
                           matrix.columns)) {
    case 0:
      return with(std::uint8_t{});
    case 1:
      return with(std::uint16_t{});
    case 2:
      return with(std::uint32_t{});
    case 3:
      return with(std::uint64_t{});
    default:
      return with(Bytes16{});
  }
}

void gather(const Call& call, MatrixView<const char> matrix, IntView index,
            MatrixView<char> output) {
  call.raise_fault();
  const StagedInput<char> input(call, matrix, matrix.rows);
  const StagedInts numbers(call, index);
  const StagedOutput<char> result(call, output, output.rows);
  matrix.data = input.slice(0, matrix.rows);
  copy_rows(call, matrix, numbers.all(), index.size(), result.slice(0));
  result.deliver(0, output.rows);
  if (result.is_staged()) call.raise_fault();
}

template <class Real>
void sum_by_index(const Call& call, MatrixView<const Real> rows, IntView index,
                  MatrixView<Real> sums) {
  constexpr std::size_t kLimit = platform::kSaturated;
  if (std::max({index.size(), sums.rows, sums.columns}) >= kLimit) {
    fail("gather", "on a GPU, the gradient takes fewer than 2^31 indices, rows and columns");
  }
  if (sums.rows * sums.columns == 0) return;
  const StagedOutput<Real> result(call, sums, sums.rows);
  call.clear(result.slice(0), sums.rows * sums.columns);
  if (index.size() > 0) {
    const StagedInput<Real> input(call, rows, rows.rows);
    const StagedInts numbers(call, index);
    const Real* addends = input.slice(0, rows.rows);
    Target target = {};
    target.rows.dim = static_cast<std::uint32_t>(sums.columns);
    target.rows.pitch = static_cast<std::uint32_t>(round_up(sums.columns, 4));
    target.aligned = allows_quads(addends, rows.stride, sums.columns) &&
                     allows_quads(result.slice(0), sums.columns, sums.columns);
    const Buffer<Target> targets = call.upload<Target>({target});
    const Grouping grouping(call, index.size(), sums.rows + 1, target.rows.pitch * sizeof(Real));
    call.launch(index.size(),
                ListIndexed{numbers.all(), sums.rows, reinterpret_cast<const char*>(addends),
                            rows.stride * sizeof(Real), grouping.entries()});
    const int shift = lane_shift(sums.columns);
    const Sums task = grouping.group<Real>({targets.data(), 1}, shift);
    call.launch(grouping.threads(shift), WriteSums<Real>{task, result.slice(0)});
  }
  result.deliver(0, sums.rows);
}

template void sum_by_index(const Call&, MatrixView<const float>, IntView, MatrixView<float>);
template void sum_by_index(const Call&, MatrixView<const double>, IntView, MatrixView<double>);

}  // namespace keyrow::gpu
