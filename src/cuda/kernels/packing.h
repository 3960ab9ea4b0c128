// Copies bags into messages, and out of them. No word is reached as two types.
#pragma once

#include "cuda/tasks/packing.h"

namespace keyrow::gpu {

KEYROW_INLINE void run(const PackBags& task, std::size_t thread) {
  const PackedRun& bags = task.runs.of(thread);
  const std::size_t i = thread - bags.first;
  if (i < bags.samples) {
    const std::size_t bag = bags.first_bag + i;
    reinterpret_cast<std::int32_t*>(task.words)[bags.lengths + i] =
        task.offsets != nullptr
            ? static_cast<std::int32_t>(task.offsets[bag + 1] - task.offsets[bag])
            : task.length;
  }
  if (i >= bags.ids) return;
  task.words[bags.keys + i] = task.keys[bags.first_id + i];
  if (task.weights == nullptr) return;
  reinterpret_cast<float*>(task.words)[bags.weights + i] = task.weights[bags.first_id + i];
}

KEYROW_INLINE void run(const ClearHalves& task, std::size_t i) {
  reinterpret_cast<std::int32_t*>(task.words)[task.halves[i]] = 0;
}

KEYROW_INLINE void run(const UnpackBags& task, std::size_t thread) {
  const PackedRun& bags = task.runs.of(thread);
  const std::size_t i = thread - bags.first;
  if (i < bags.samples) {
    task.lengths[bags.first_bag + i] =
        reinterpret_cast<const std::int32_t*>(task.words)[bags.lengths + i];
  }
  if (i >= bags.ids) return;
  task.keys[bags.first_id + i] = task.words[bags.keys + i];
  if (task.weights == nullptr) return;
  task.weights[bags.first_id + i] = reinterpret_cast<const float*>(task.words)[bags.weights + i];
}

}  // namespace keyrow::gpu
