#include "cuda/eviction.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/parallel.h"
#include "cuda/plan.h"

namespace keyrow::gpu {
namespace {

// The shortest list lasts for about so many steps, and each further one is so many times as long.
constexpr std::size_t kShortlistSteps = 4;
constexpr std::size_t kShortlistRatio = 8;
// A list is read at random and a whole set in order, so a list has to be so many times shorter.
constexpr std::size_t kMinSaving = 4;
constexpr std::size_t kMinActivity = 16;

template <class T>
std::shared_ptr<const Buffer<T>> shared(Buffer<T> buffer) {
  return std::make_shared<const Buffer<T>>(std::move(buffer));
}

// It is yet to be filled.
Shortlist new_shortlist(const Call& call, std::size_t length) {
  return {shared(call.buffer<std::uint64_t>(ShortlistView::kHeaderWords + length)), length};
}

void make_shortlists(const Call& call, std::size_t capacity, std::size_t shortest,
                     VictimLists& lists) {
  lists.shortlists.clear();
  lists.joins.reset();
  for (std::size_t length = shortest; length * kMinSaving <= capacity; length *= kShortlistRatio) {
    lists.shortlists.push_back(new_shortlist(call, length));
  }
  if (!lists.shortlists.empty())
    lists.joins = shared(call.buffer<std::uint64_t>(lists.shortlists.back().length));
}

}  // namespace

template <class Target>
void Evictions::Launches<Target>::add(Target target, std::size_t items) {
  target.first = threads;
  threads += target.threads = static_cast<std::uint32_t>(round_up(items + 1, 32));
  targets.push_back(target);
}

void Evictions::add(KeySet& set, const SetView& view, const Limits& limits, std::uint64_t uses) {
  VictimLists& lists = planned_.emplace_back(Planned{&set, set.victims}).lists;
  lists.uses += uses;
  const std::uint64_t inserts = view.promised - std::exchange(lists.inserts, view.promised);
  const std::uint64_t activity = std::max<std::uint64_t>(uses + inserts, kMinActivity);
  if (limits.oldest_kept > limits.horizon) plan_expiry(set, view, limits, activity, lists.calendar);
  // The last step has left no excess, so this step's is at most its inserts.
  if (set.size_bound() > limits.max_members && inserts > 0)
    plan_selection(set, view, limits, activity, inserts, lists);
}

void Evictions::plan_expiry(const KeySet& set, const SetView& view, const Limits& limits,
                            std::uint64_t activity, ExpiryCalendar& calendar) {
  const std::size_t capacity = set.capacity();
  if (limits.oldest_kept - calendar.oldest_kept >= calendar.steps) {
    // It must end before a member that is used from now on can expire.
    const std::uint64_t steps = std::min(view.clock - limits.oldest_kept + 1, capacity / activity);
    calendar = {};
    if (steps >= 2 * kMinSaving && capacity < platform::kSaturated) {
      calendar = {shared(call_.zeros<std::uint32_t>(steps + 1)),
                  shared(call_.buffer<std::uint32_t>(capacity)), limits.oldest_kept,
                  static_cast<std::uint32_t>(steps)};
      std::size_t bytes = 0;
      platform::running_sums(call_.stream(), nullptr, bytes, nullptr, steps + 1);
      calendars_.push_back({{view.usage, calendar.starts->data(), calendar.rows->data(),
                             calendar.oldest_kept, calendar.steps},
                            capacity,
                            bytes,
                            call_.buffer<std::byte>(bytes)});
    }
  }
  ExpirySet target = {.set = view,
                      .capacity = static_cast<std::uint32_t>(capacity),
                      .oldest_kept = limits.oldest_kept};
  if (calendar.steps == 0) return expiries_.add(target, capacity / 16);
  target.due = calendar.starts->data() + (limits.oldest_kept - calendar.oldest_kept);
  target.rows = calendar.rows->data();
  expiries_.add(target, std::min<std::size_t>(activity, capacity));
}

void Evictions::plan_selection(const KeySet& set, const SetView& view, const Limits& limits,
                               std::uint64_t activity, std::uint64_t excess, VictimLists& lists) {
  std::vector<Shortlist>& shortlists = lists.shortlists;
  const auto holds = [&](const Shortlist& list) { return list.deadline >= lists.activity(); };
  // A list that cannot hold this step's victims is of no use.
  std::erase_if(shortlists,
                [&](const Shortlist& list) { return !holds(list) && list.length < excess; });
  const std::size_t shortest = std::bit_ceil(kShortlistSteps * activity);
  if (std::ranges::none_of(shortlists, holds)) {
    make_shortlists(call_, set.capacity(), shortest, lists);
  } else if (shortlists[0].length >=
             kShortlistRatio * shortest) {  // The steps have become smaller.
    shortlists.insert(shortlists.begin(),
                      new_shortlist(call_, shortlists[0].length / kShortlistRatio));
  }

  EvictionSet target = {.set = view,
                        .capacity = static_cast<std::uint32_t>(set.capacity()),
                        .wanted = 0,
                        .horizon = limits.horizon,
                        .by_count = limits.by_count};
  lists.show_joins_in(target.set);
  const auto add_round = [&](std::size_t round) {
    const bool reads_all = round == shortlists.size();
    if (!reads_all) target.from = {shortlists[round].words->data()};
    if (rounds_.size() <= round) rounds_.resize(round + 1);
    rounds_[round].add(target, reads_all ? set.capacity() / 16 : shortlists[round].length / 4);
  };
  for (std::size_t round = std::ranges::find_if(shortlists, holds) - shortlists.begin(); round > 0;
       --round) {
    Shortlist& list = shortlists[round - 1];
    list.deadline = lists.activity() + list.length - excess;
    if (round < shortlists.size())
      list.deadline = std::min(list.deadline, shortlists[round].deadline);
    target.to = {list.words->data()};
    target.wanted = list.length;
    add_round(round);
  }
  target.to = {};
  target.wanted = limits.max_members;
  add_round(0);
  rank_bounds_[0] |= limits.by_count ? limits.max_count : 0;
  rank_bounds_[1] |= 2 * (view.clock - limits.horizon) + 1;
}

void Evictions::upload() {
  expiries_.on_gpu = call_.upload(expiries_.targets);
  for (Round& round : rounds_) {
    round.selections = call_.zeros<Selection>(round.targets.size());
    for (std::size_t t = 0; t < round.targets.size(); ++t)
      round.targets[t].selection = round.selections.data() + t;
    round.on_gpu = call_.upload(round.targets);
  }
}

void Evictions::run() {
  for (NewCalendar& calendar : calendars_) {
    call_.launch(calendar.capacity, CountExpiries{calendar.task});
    platform::running_sums(call_.stream(), calendar.scratch.data(), calendar.scratch_bytes,
                           calendar.task.starts, calendar.task.steps + 1);
    call_.launch(calendar.capacity, ListExpiries{calendar.task});
  }
  call_.launch(expiries_.threads,
               EvictExpired{runs_of(expiries_.on_gpu, expiries_.targets.size())});
  for (std::size_t level = rounds_.size(); level-- > 0;) select(rounds_[level]);
  for (Planned& planned : planned_) planned.set->victims = std::move(planned.lists);
}

// Ranks are distinct, so the search ends at the last byte at the latest. Once it has, the remaining
// launches have nothing to do.
void Evictions::select(const Round& round) const {
  const Runs<EvictionSet> targets = runs_of(round.on_gpu, round.targets.size());
  call_.launch(targets.count, StartSelection{targets.items});
  for (int field = 0; field < kRankFields; ++field) {
    const int bytes = static_cast<int>(divide_up(std::bit_width(rank_bounds_[field]), 8));
    for (int bit = 8 * (bytes - 1); bit >= 0; bit -= 8) {
      call_.launch(round.threads, CountRanks{{targets, field, bit}});
      call_.launch(std::size_t{256} * targets.count, ChooseByte{{targets, field, bit}});
    }
  }
  call_.launch(round.threads, TakeSelected{targets});
}

}  // namespace keyrow::gpu
