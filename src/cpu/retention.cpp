#include "cpu/retention.h"

#include <algorithm>
#include <array>

#include "base/memory_check.h"
#include "base/parallel.h"
#include "cpu/plan.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t kBlock = 256;

std::size_t ids_without_row(const StepJob& job) {
  std::size_t count = 0;
  for (const PendingGradient& gradient : job.gradients) count += feature_of(gradient).waiting_count;
  return count;
}

std::uint64_t times_of(const std::uint32_t* repeats, std::size_t i) {
  return 1 + std::uint64_t{repeats != nullptr ? repeats[i] : 0};
}

void touch_rows(const FeaturePlan& feature, UsageTracker& tracker, std::uint64_t step) {
  for (std::size_t i = 0; i < feature.count; ++i) {
    prefetch_line(&tracker[feature.ids[i + kNearAhead]]);
    if (const RowId row = feature.live_row(i); row != kNoRow)
      tracker.touch(row, step, times_of(feature.repeats, i));
  }
}

// Counts up to kBlock waiting keys, and admits those that reach min_count. They had no row at their
// lookup, but may have got one since.
void count_and_admit(CpuStore& store, const FeaturePlan& feature, std::size_t first) {
  const std::span keys(feature.waiting + first, std::min(kBlock, feature.waiting_count - first));
  Retention& retention = *store.retention();
  WaitingKeys& waiting = *retention.waiting;
  std::array<RowId, kBlock> rows;
  // These two searches also bring in the lines that the loop below needs.
  kernels().find(waiting.index(), keys.data(), keys.size(), rows.data());
  for (std::size_t i = 0; i < keys.size(); ++i) prefetch_line(&waiting.tracker()[rows[i]]);
  store.find(keys, rows.data());

  std::array<Key, kBlock> new_keys;
  std::array<RowId, kBlock> new_rows;
  std::size_t admitted = 0;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const RowId row = admitted > 0 && rows[i] == kNoRow ? store.find(keys[i]) : rows[i];
    const std::uint64_t times = times_of(feature.waiting_repeats, first + i);
    if (row != kNoRow) {
      if (retention.rows) retention.rows->touch(row, retention.clock, times);
      store.changes().note_change(row);
    } else if (const std::uint64_t count = waiting.count(keys[i], retention.clock, times);
               count >= retention.min_count) {
      new_keys[admitted] = keys[i];
      new_rows[admitted++] = store.insert(keys[i], count).row;
    }
  }
  kernels().initialize(store.rows().view(), store.initial(), new_keys.data(), new_rows.data(),
                       admitted);
}

void retain_one(const StepJob& job) {
  CpuStore& store = store_of(job);
  Retention& retention = *store.retention();
  ++retention.clock;
  if (const std::size_t count = ids_without_row(job); count > 0) {
    retention.waiting->prepare_inserts(count);
    store.prepare_inserts(count);
  }
  for (const PendingGradient& gradient : job.gradients) {
    const FeaturePlan& feature = feature_of(gradient);
    if (feature.counts && retention.rows) touch_rows(feature, *retention.rows, retention.clock);
    for (std::size_t at = 0; at < feature.waiting_count; at += kBlock) {
      count_and_admit(store, feature, at);
    }
  }
  if (retention.waiting) retention.waiting->trim(retention.clock);
  if (retention.rows) store.evict();
}

}  // namespace

std::unique_ptr<Retention> Retention::make(const TableOptions& options) {
  Limits limits = {options.max_rows, options.eviction, options.ttl_steps};
  if (options.min_count == 1 && !limits.any()) return nullptr;
  auto retention = std::make_unique<Retention>();
  retention->min_count = options.min_count;
  if (limits.any()) retention->rows.emplace(limits).reserve(1);
  if (limits.size) *limits.size = std::min(*limits.size, std::uint64_t{1} << 32) * kWaitingPerRow;
  if (options.min_count > 1) retention->waiting.emplace(limits).reserve(0);
  return retention;
}

void reserve_retention(std::span<const StepJob> jobs) {
  const MemoryTally tally;
  for (const StepJob& job : jobs) {
    CpuStore& store = store_of(job);
    if (store.retention() == nullptr) continue;
    const std::size_t count = ids_without_row(job);
    if (count > 0) {
      store.retention()->waiting->reserve(count);
      store.reserve(count);
    }
    if (store.retention()->rows) store.reserve_removals();
  }
}

void retain(std::span<const StepJob> jobs) noexcept {
  const auto retains = [](const StepJob& job) { return store_of(job).retention() != nullptr; };
  parallel_for(jobs.size(), threads_for(std::ranges::count_if(jobs, retains), 1),
               [&](std::size_t j, int /*worker*/) {
                 if (retains(jobs[j])) retain_one(jobs[j]);
               });
}

}  // namespace keyrow::cpu
