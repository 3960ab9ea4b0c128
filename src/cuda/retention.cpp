#include "cuda/retention.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/parallel.h"
#include "cuda/by_key.h"
#include "cuda/tasks/admission.h"
#include "cuda/tasks/eviction.h"
#include "cuda/tasks/members.h"

namespace keyrow::gpu {

Retention::Retention(const Call& call, std::span<const StepJob> jobs) : call_(call) {
  std::vector<Uses> uses;
  std::vector<InsertRequest> inserts;
  for (const StepJob& job : jobs) {
    GpuStore& store = store_of(job);
    if (!store.evicts() && !store.has_admission()) continue;
    std::uint64_t max_count = store.max_count;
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
    tables_.push_back({&store, max_count});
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
  if (may_overflow_) {
    selections_ = call.zeros<Selection>(evictions_.size());
    for (std::size_t t = 0; t < evictions_.size(); ++t)
      evictions_[t].selection = selections_.data() + t;
  }
  evictions_on_gpu_ = call.upload(evictions_);
}

void Retention::add_eviction(const Table& table, const KeySet& set, const SetView& view,
                             std::uint64_t factor) {
  const TableOptions& options = table.store->options();
  const std::uint64_t horizon = table.store->horizon;
  const std::uint64_t max_members =
      std::min<std::uint64_t>(options.max_rows.value_or(1LL << 32), 1LL << 32) * factor;
  const std::uint64_t oldest_kept = options.ttl_steps ? view.clock - *options.ttl_steps : 0;
  const bool overflows = set.size_bound() > max_members;
  if (!overflows && oldest_kept <= horizon) return;
  const bool by_count = options.eviction == Eviction::kLfu;
  const auto threads = static_cast<std::uint32_t>(round_up(set.capacity() / 16 + 1, 32));
  evictions_.push_back({.first = eviction_threads_,
                        .set = view,
                        .capacity = static_cast<std::uint32_t>(set.capacity()),
                        .threads = threads,
                        .max_members = max_members,
                        .oldest_kept = oldest_kept,
                        .horizon = horizon,
                        .by_count = by_count,
                        .selection = nullptr});
  eviction_threads_ += threads;
  expires_ |= oldest_kept > horizon;
  may_overflow_ |= overflows;
  rank_bounds_[0] |= by_count ? table.max_count : 0;
  rank_bounds_[1] |= 2 * (view.clock - horizon) + 1;
}

void Retention::run() const {
  if (tables_.empty()) return;
  admit();
  if (expires_)
    call_.launch(eviction_threads_, EvictExpired{runs_of(evictions_on_gpu_, evictions_.size())});
  if (may_overflow_) select_and_evict();
  call_.launch(2 * tables_.size(), ReportCounters{views_.data()});
  for (const auto& [store, max_count] : tables_) {
    store->max_count = max_count;
    ++store->keys().clock;
    if (store->evicts()) ++store->keys().epoch;
    if (store->has_admission()) ++store->waiting()->clock;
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

// Ranks are distinct, so the search ends at the last byte at the latest. Once it has, the remaining
// launches have nothing to do.
void Retention::select_and_evict() const {
  const Runs<EvictionSet> targets = runs_of(evictions_on_gpu_, evictions_.size());
  call_.launch(targets.count, StartSelection{targets.items});
  for (int field = 0; field < kRankFields; ++field) {
    const int bytes = static_cast<int>(divide_up(std::bit_width(rank_bounds_[field]), 8));
    for (int bit = 8 * (bytes - 1); bit >= 0; bit -= 8) {
      call_.launch(eviction_threads_, CountRanks{{targets, field, bit}});
      call_.launch(std::size_t{256} * targets.count, ChooseByte{{targets, field, bit}});
    }
  }
  call_.launch(eviction_threads_, EvictSelected{targets});
}

}  // namespace keyrow::gpu
