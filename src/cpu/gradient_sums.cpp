#include "cpu/gradient_sums.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "base/error.h"
#include "base/parallel.h"
#include "cpu/grouping.h"
#include "cpu/plan.h"

namespace keyrow::cpu {
namespace {

constexpr std::size_t kBlockFloats = 2048;

std::size_t term_count(const FeaturePlan& feature) {
  return feature.weights != nullptr ? feature.count : feature.bags;
}

// The common case needs no list of terms: their addresses follow from their numbers.
bool needs_term_list(const StepJob& job) {
  const FeaturePlan& feature = feature_of(job.gradients[0]);
  return job.gradients.size() > 1 || feature.weights != nullptr || feature.scales != nullptr;
}

Terms collect_terms(const StepJob& job, Term* list) {
  if (!needs_term_list(job)) {
    const PendingGradient& only = job.gradients[0];
    return {nullptr, only.values, only.stride, only.scale * job.sign};
  }
  Term* next = list;
  for (const PendingGradient& gradient : job.gradients) {
    const FeaturePlan& feature = feature_of(gradient);
    for (std::size_t bag = 0; bag < feature.bags; ++bag) {
      const float mean = feature.scales != nullptr ? feature.scales[bag] : 1.0F;
      const Term term = {gradient.values + bag * gradient.stride, mean * gradient.scale * job.sign};
      if (feature.weights == nullptr) {
        *next++ = term;
        continue;
      }
      for (std::size_t i = feature.bag_start(bag); i < feature.bag_start(bag + 1); ++i) {
        *next++ = {term.gradient, term.scale * feature.weights[i]};
      }
    }
  }
  return {list, nullptr, 0, 0};
}

// Writes an entry for each id whose row is `wanted`, and returns the end.
template <class Wanted>
Entry* append_entries(const FeaturePlan& feature, std::size_t first_term, Entry* next,
                      const Wanted& wanted) {
  const RowId* ids = feature.ids;
  const auto append = [&](std::size_t i, std::size_t term) {
    const RowId row = ids[i];
    *next = make_entry(row, first_term + term);
    next += wanted(row) ? 1 : 0;
  };
  if (feature.offsets == nullptr || feature.weights != nullptr) {
    for (std::size_t i = 0, count = feature.count; i < count; ++i) append(i, i);
  } else {
    for (std::size_t bag = 0, i = 0, bags = feature.bags; bag < bags; ++bag) {
      for (const std::size_t end = feature.offsets[bag + 1]; i < end; ++i) append(i, bag);
    }
  }
  return next;
}

struct Task {
  std::size_t job;
  std::size_t part;
  std::size_t parts;
  std::size_t cost;
};

std::size_t collect_entries(const StepJob& job, const Task& task, Entry* entries) {
  // Runs of 16 rows stay together, so that two threads never write to one cache line of state.
  const auto in_part = [part = task.part, parts = task.parts](RowId row) {
    const RowId scattered = (row / 16) * 0x9e3779b9U;
    return static_cast<bool>((row != kNoRow) & (scattered * parts >> 32 == part));
  };
  const RowStorage& rows = store_of(job).rows();
  Entry* next = entries;
  std::size_t first_term = 0;
  for (const PendingGradient& gradient : job.gradients) {
    const FeaturePlan& feature = feature_of(gradient);
    if (feature.releases != rows.releases()) {
      next = append_entries(feature, first_term, next, [&](RowId row) {
        return in_part(row) && !rows.released_since(row, feature.releases);
      });
    } else if (task.parts > 1) {
      next = append_entries(feature, first_term, next, in_part);
    } else {
      next = append_entries(feature, first_term, next, [](RowId row) { return row != kNoRow; });
    }
    first_term += term_count(feature);
  }
  return next - entries;
}

// A narrow table's share of the gradient fits the second-level cache, and is read in no useful
// order.
Errand errand_for(const StepJob& job, const Task& task, const Terms& terms) {
  constexpr std::size_t kMostLines = 8192;
  if (terms.list != nullptr || task.parts > 1 || store_of(job).dim() * sizeof(float) > kCacheLine)
    return {};
  const std::size_t bags = feature_of(job.gradients[0]).bags;
  return {reinterpret_cast<const char*>(terms.first), terms.stride * sizeof(float),
          bags <= kMostLines ? bags : 0};
}

// The tasks of a step, and the most working memory that one of them needs.
struct Schedule {
  explicit Schedule(std::span<const StepJob> jobs) {
    std::size_t total = 0;
    tasks.reserve(jobs.size());
    for (std::size_t j = 0; j < jobs.size(); ++j) {
      std::size_t ids = 0;
      std::size_t terms = 0;
      for (const PendingGradient& gradient : jobs[j].gradients) {
        ids += feature_of(gradient).count;
        terms += term_count(feature_of(gradient));
      }
      if (std::max(ids, terms) >= std::numeric_limits<std::uint32_t>::max()) {
        fail("step", "a table has gradients for ", std::max(ids, terms),
             " ids or bags, and one step takes fewer than 2^32; step more often");
      }
      if (ids == 0) continue;
      const CpuStore& store = store_of(jobs[j]);
      most_entries = std::max(most_entries, ids);
      if (needs_term_list(jobs[j])) most_terms = std::max(most_terms, terms);
      block_floats = std::max(block_floats, store.dim());
      const std::size_t cost = (ids + 2 * std::min(ids, store.rows().end())) * (store.dim() + 16);
      tasks.push_back({j, 0, 1, cost});
      total += cost;
    }
    threads = threads_for(total, 1 << 15);
    if (threads > 1) split(divide_up(total, 2 * std::size_t{1} * threads));
  }

  // Splits the tables that cost more than `share`, and puts the longest tasks first.
  void split(std::size_t share) {
    for (std::size_t t = 0, count = tasks.size(); t < count; ++t) {
      const std::size_t parts = std::min<std::size_t>(divide_up(tasks[t].cost, share), threads);
      tasks[t] = {tasks[t].job, 0, parts, tasks[t].cost / parts};
      for (std::size_t part = 1; part < parts; ++part) {
        tasks.push_back({tasks[t].job, part, parts, tasks[t].cost});
      }
    }
    std::ranges::sort(tasks, std::greater(), &Task::cost);
  }

  std::vector<Task> tasks;
  int threads = 1;
  std::size_t most_entries = 0;
  std::size_t most_terms = 0;
  std::size_t block_floats = kBlockFloats;
};

struct Workspace {
  explicit Workspace(const Schedule& schedule)
      : grouper(schedule.most_entries), terms(schedule.most_terms), sums(schedule.block_floats) {}

  Grouper grouper;
  Buffer<Term> terms;
  Buffer<float> sums;
};

}  // namespace

void for_each_gradient_sum(std::span<const StepJob> jobs, const std::function<void()>& ready,
                           const std::function<void(const SumBlock&)>& consume) {
  const Schedule schedule(jobs);
  std::vector<Workspace> workspaces;
  workspaces.reserve(schedule.threads);
  for (int t = 0; t < schedule.threads; ++t) workspaces.emplace_back(schedule);
  ready();

  parallel_for(schedule.tasks.size(), schedule.threads, [&](std::size_t t, int worker) {
    const Task& task = schedule.tasks[t];
    const StepJob& job = jobs[task.job];
    const CpuStore& store = store_of(job);
    Workspace& space = workspaces[worker];
    const std::size_t entries = collect_entries(job, task, space.grouper.entries());
    const Terms terms = collect_terms(job, space.terms.data());
    const Groups groups =
        space.grouper.group(entries, store.rows().end(), errand_for(job, task, terms));
    const std::size_t block = std::max<std::size_t>(kBlockFloats / store.dim(), 1);
    for (std::size_t g = 0; g < groups.count; g += block) {
      const std::size_t count = std::min(block, groups.count - g);
      kernels().sum({.terms = terms,
                     .entries = groups.entries,
                     .bounds = groups.bounds + g,
                     .count = count,
                     .dim = store.dim(),
                     .sums = space.sums.data()});
      consume({.job = task.job,
               .worker = worker,
               .ids = groups.ids + g,
               .count = count,
               .sums = space.sums.data()});
    }
  });
}

}  // namespace keyrow::cpu
