// Every kernel, for a platform to instantiate its `launch` with.
//
// A kernel is a task, its arguments as plain data in ../tasks/, and a body in the file of the same
// name here. The body is `run(task, i)`, a function of a thread's number. No thread waits for
// another, and the results do not depend on their order. If there is a `limit(task)`, only numbers
// below it run: so a count that a kernel has left in GPU memory need not come back to the host.
//
// A task with a `shift` gives 2^shift adjacent threads, its lanes, to each item; a lane takes every
// 2^shift-th group of four columns. Where lanes must add something up, the body has two halves:
// `partial_sum(task, lane, carry)` and, with the lanes' total, `finish(task, lane, carry, total)`.
// If there is a `second_partial_sum`, it runs between them with the first total, and `finish` gets
// the total of its results.
#pragma once

#include "cuda/kernels/admission.h"
#include "cuda/kernels/bags.h"
#include "cuda/kernels/eviction.h"
#include "cuda/kernels/gradients.h"
#include "cuda/kernels/interaction.h"
#include "cuda/kernels/members.h"
#include "cuda/kernels/norm.h"
#include "cuda/kernels/packing.h"
#include "cuda/kernels/pool.h"
#include "cuda/kernels/routing.h"
#include "cuda/kernels/rows.h"
#include "cuda/kernels/search.h"
#include "cuda/kernels/sums.h"
#include "cuda/kernels/transfer.h"
#include "cuda/kernels/update.h"

namespace keyrow::gpu {

template <class Task>
concept Limited = requires(const Task& task) {
  limit(task);
};

template <class Task>
concept SumsLanes = requires(const Task& task) {
  carry_of(task);
};

template <class Task>
concept SumsLanesTwice = requires(const Task& task, Lane lane, RowwiseCarry carry) {
  second_partial_sum(task, lane, carry, 0.0F);
};

template <class Task>
KEYROW_INLINE std::size_t thread_count(const Task& task, std::size_t max_threads) {
  if constexpr (Limited<Task>) max_threads = limit(task) < max_threads ? limit(task) : max_threads;
  return max_threads;
}

}  // namespace keyrow::gpu

// clang-format off
#define KEYROW_FOR_EACH_TASK(X)                                                                  \
  X(WriteWords) X(FillFloats) X(GatherRows<std::uint8_t>) X(GatherRows<std::uint16_t>)           \
  X(GatherRows<std::uint32_t>) X(GatherRows<std::uint64_t>) X(GatherRows<Bytes16>)               \
  X(ReadLengths) X(CheckOffsets) X(ReportBadBags)                                               \
  X(FindRows) X(ClaimSlots) X(FinishInserts) X(CountMissing) X(ContainsKeys) X(EraseKeys)         \
  X(MarkKeys) X(EraseUnmarked) X(RefillSlots) X(ListKeys) X(ReportCounters)                       \
  X(ForgetAdmitted) X(MarkSaved) X(ReadRows) X(WriteRows) X(ResetBadState) X(FindBadValue)           \
  X(PoolRows<false>) X(PoolRows<true>) X(AddWeightGradients)                                     \
  X(ListGradients) X(ListIndexed) X(FindSegments) X(SumPieces<float>) X(SumPieces<double>)       \
  X(WriteSums<float>) X(WriteSums<double>)                                                       \
  X(UpdateRows<math::SgdRule>) X(UpdateRows<math::AdagradRule>) X(UpdateRows<math::FtrlRule>)    \
  X(UpdateRows<math::AdamRule<false>>) X(UpdateRows<math::AdamRule<true>>) X(UpdateRowwise)      \
  X(AddSquares) X(CountUses) X(CountWaiting) X(AdmitKeys) X(EvictExpired) X(StartSelection)      \
  X(CountExpiries) X(ListExpiries) X(CountRanks) X(ChooseByte) X(TakeSelected)                   \
  X(ReadKeys) X(ClaimKeys) X(LabelKeys) X(FindLabels) X(WriteKeys) X(NumberIds) X(ReadRepeats)   \
  X(PoolFetched) X(AddFetchedWeightGradients) X(PackBags) X(ClearHalves) X(UnpackBags)           \
  X(MultiplyVectors) X(InteractionGradients)
// clang-format on
