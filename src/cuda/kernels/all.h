// Every kernel, for a platform to instantiate its `launch` with.
#pragma once

#include "cuda/kernels/bags.h"
#include "cuda/kernels/interaction.h"
#include "cuda/kernels/retention.h"
#include "cuda/kernels/rows.h"
#include "cuda/kernels/search.h"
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
  share_again(task, lane, carry, 0.0F);
};

template <class Task>
KEYROW_INLINE std::size_t thread_count(const Task& task, std::size_t most) {
  if constexpr (Limited<Task>) most = limit(task) < most ? limit(task) : most;
  return most;
}

}  // namespace keyrow::gpu

// clang-format off
#define KEYROW_FOR_EACH_TASK(X)                                                                  \
  X(WriteWords) X(FillFloats) X(GatherRows<std::uint8_t>) X(GatherRows<std::uint16_t>)           \
  X(GatherRows<std::uint32_t>) X(GatherRows<std::uint64_t>) X(GatherRows<Bytes16>)               \
  X(ReadLengths) X(CheckOffsets) X(ExplainRefusal)                                               \
  X(FindRows) X(ClaimSlots) X(SettleMisses) X(CountMissing) X(ContainsKeys) X(EraseKeys)         \
  X(MarkKeys) X(EraseUnmarked) X(RefillSlots) X(ListKeys) X(ReportTallies)                       \
  X(ForgetAdmitted) X(MarkSaved) X(ReadRows) X(WriteRows) X(MendState) X(FindBadValue)           \
  X(PoolRows<false>) X(PoolRows<true>) X(AddWeightGradients)                                     \
  X(ListGradients) X(ListIndexed) X(FindSegments) X(SumPieces<float>) X(SumPieces<double>)       \
  X(WriteSums<float>) X(WriteSums<double>)                                                       \
  X(UpdateRows<math::SgdRule>) X(UpdateRows<math::AdagradRule>) X(UpdateRows<math::FtrlRule>)    \
  X(UpdateRows<math::AdamRule<false>>) X(UpdateRows<math::AdamRule<true>>) X(UpdateRowwise)      \
  X(AddSquares) X(CountUses) X(CountWaiting) X(AdmitKeys) X(EvictExpired) X(StartSelection)      \
  X(CountRanks) X(ChooseByte) X(EvictSelected) X(MultiplyVectors) X(InteractionGradients)
// clang-format on
