#include "cuda/retention.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/by_key.h"
#include "cuda/tasks/admission.h"
#include "cuda/tasks/members.h"

namespace keyrow::gpu {

Retention::Retention(const Call& call, std::span<const StepJob> jobs)
    : call_(call), evictions_(call) {
  std::vector<Uses> uses;
  std::vector<InsertRequest> inserts;
  for (const StepJob& job : jobs) {
    GpuStore& store = store_of(job);
    if (!store.evicts() && !store.has_admission()) continue;
    std::uint64_t max_count = store.max_count;
    const std::size_t first_id = ids_;
    InsertRequest& insert = inserts.emplace_back(InsertRequest{&store, {}});
    for (const PendingGradient& gradient : job.gradients) {
      const FeaturePlan& feature = feature_of(gradient);
      if (!feature.counts || feature.count == 0) continue;
      uses.push_back({ids_, feature.ids, feature.keys, feature.repeats, plan_of(gradient).refused(),
                      feature.epoch, static_cast<std::uint32_t>(2 * tables_.size())});
      ids_ += feature.count;
      max_count += feature.count + feature.repeat_count;
      if (feature.keys == nullptr) continue;
      insert.runs.push_back({{feature.keys, /*wide=*/true}, feature.count});
      waiting_ids_ += feature.count;
      shift_ = std::max(shift_, lane_shift(store.options().dim));
    }
    tables_.push_back({&store, max_count, ids_ - first_id});
  }
  if (tables_.empty()) return;
  if (waiting_ids_ >= platform::kSaturated) {
    fail("step", waiting_ids_,
         " ids count towards admission, and one step on a GPU takes fewer "
         "than 2^31; step more often");
  }
  use_count_ = uses.size();
  uses_ = call.upload(uses);
  misses_ = call.buffer<Miss>(2 * waiting_ids_);
  counts_ = call.buffer<std::uint64_t>(waiting_ids_);
  sizes_ = call.zeros<std::uint64_t>(2);
  reserve(call, inserts);

  std::vector<TableView> views;
  std::vector<std::uint64_t> min_counts;
  for (const Table& table : tables_) {
    GpuStore& store = *table.store;
    ++views.emplace_back(store.view()).keys.clock;
    if (store.evicts()) add_eviction(table, store.keys(), views.back().keys, 1);
    ++views.emplace_back(store.waiting_view()).keys.clock;
    if (store.evicts() && store.has_admission()) {
      add_eviction(table, *store.waiting(), views.back().keys, kWaitingPerRow);
    }
    min_counts.resize(views.size(), store.options().min_count);
  }
  views_ = call.upload(views);
  if (waiting_ids_ > 0) min_counts_ = call.upload(min_counts);
  evictions_.upload();
}

void Retention::add_eviction(const Table& table, KeySet& set, const SetView& view,
                             std::uint64_t factor) {
  const TableOptions& options = table.store->options();
  const auto max_rows = std::min<std::uint64_t>(options.max_rows.value_or(1LL << 32), 1LL << 32);
  evictions_.add(set, view,
                 {.max_members = max_rows * factor,
                  .oldest_kept = options.ttl_steps ? view.clock - *options.ttl_steps : 0,
                  .horizon = table.store->horizon,
                  .max_count = table.max_count,
                  .by_count = options.eviction == Eviction::kLfu},
                 table.ids);
}

void Retention::run() {
  if (tables_.empty()) return;
  admit();
  evictions_.run();
  call_.launch(2 * tables_.size(), ReportCounters{views_.data()});
  for (const auto& [store, max_count, ids] : tables_) {
    store->max_count = max_count;
    ++store->keys().clock;
    if (store->evicts()) ++store->keys().epoch;
    if (KeySet* waiting = store->waiting()) {
      ++waiting->clock;
      ++waiting->epoch;
    }
    if (const auto& ttl = store->options().ttl_steps) {
      store->horizon = std::max<std::uint64_t>(store->horizon, store->keys().clock - *ttl);
    }
  }
}

void Retention::admit() const {
  const TableView* views = views_.data();
  const List<Miss> waiting = {misses_.data(), sizes_.data()};
  const List<Miss> admitted = {misses_.data() + waiting_ids_, sizes_.data() + 1};
  call_.launch(ids_, CountUses{runs_of(uses_, use_count_), views, waiting});
  insert_misses(call_, views, waiting, waiting_ids_, 0);
  call_.launch(waiting_ids_, CountWaiting{views, waiting});
  call_.launch(waiting_ids_,
               AdmitKeys{views, min_counts_.data(), waiting, admitted, counts_.data()});
  insert_misses(call_, views, admitted, waiting_ids_, shift_, nullptr, counts_.data());
}

}  // namespace keyrow::gpu
