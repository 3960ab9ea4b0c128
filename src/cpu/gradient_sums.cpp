#include "cpu/gradient_sums.h"

#include <algorithm>

#include "base/parallel.h"
#include "base/small_blocks.h"
#include "cpu/plan.h"
#include "cpu/scattered_sums.h"
#include "cpu/sorted_sums.h"

namespace keyrow::cpu {
namespace {

struct Task {
  std::size_t job;
  std::size_t ids;
  std::size_t cost;
  std::size_t part = 0;
  std::size_t parts = 1;
  bool may_scatter = false;
};

// The tasks of a step, and the working memory that the largest needs.
struct Schedule {
  explicit Schedule(std::span<const StepJob> jobs) {
    std::size_t total = 0;
    tasks.reserve(jobs.size());
    for (std::size_t j = 0; j < jobs.size(); ++j) {
      std::size_t ids = 0;
      for (const PendingGradient& gradient : jobs[j].gradients) ids += feature_of(gradient).count;
      if (ids == 0) continue;
      const CpuStore& store = store_of(jobs[j]);
      sorting.add(jobs[j], ids);
      tasks.push_back({j, ids, (ids + 2 * std::min(ids, store.rows().end())) * (store.dim() + 16)});
      total += tasks.back().cost;
    }
    threads = threads_for(total, 1 << 15);
    if (threads > 1) split(divide_up(total, 2 * std::size_t{1} * threads));
    for (Task& task : tasks) {
      task.may_scatter = task.parts == 1 && scattering.add(jobs[task.job], task.ids);
    }
  }

  // Splits the tasks that cost more than `max_cost`. With many tasks, the load balances by itself,
  // and each stays with the thread that looked its rows up. With few, the longest run first.
  void split(std::size_t max_cost) {
    for (std::size_t t = 0, count = tasks.size(); t < count; ++t) {
      Task task = tasks[t];
      task.parts = std::min<std::size_t>(divide_up(task.cost, max_cost), threads);
      task.cost /= task.parts;
      tasks[t] = task;
      while (++task.part < task.parts) tasks.push_back(task);
    }
    if (tasks.size() >= 4 * std::size_t{1} * threads) return;
    scheduling = Scheduling::kInOrder;
    std::ranges::sort(tasks, std::greater(), &Task::cost);
  }

  ShortList<Task> tasks;
  int threads = 1;
  Scheduling scheduling = Scheduling::kWorkStealing;
  SortedSums::Capacity sorting;
  ScatteredSums::Capacity scattering;
};

struct Workspace {
  explicit Workspace(const Schedule& schedule)
      : sorted(schedule.sorting),
        scattered(schedule.scattering),
        scratch((math::kMaxSlots + 1) * schedule.sorting.dim) {}

  SortedSums sorted;
  ScatteredSums scattered;
  Buffer<float> scratch;
};

}  // namespace

void for_each_gradient_sum(std::span<const StepJob> jobs, const std::function<void()>& ready,
                           const SumConsumer& consume) {
  const Schedule schedule(jobs);
  ShortList<Workspace> workspaces;
  workspaces.reserve(schedule.threads);
  for (int t = 0; t < schedule.threads; ++t) workspaces.emplace_back(schedule);
  ready();

  const auto run = [&](std::size_t t, int worker) {
    const Task& task = schedule.tasks[t];
    Workspace& space = workspaces[worker];
    const SumBlock block = {.job = task.job, .worker = worker, .scratch = space.scratch.data()};
    if (task.may_scatter && space.scattered.run(jobs[task.job], task.ids, block, consume)) return;
    space.sorted.run(jobs[task.job], task.part, task.parts, block, consume);
  };
  parallel_for(schedule.tasks.size(), schedule.threads, schedule.scheduling, run);
}

}  // namespace keyrow::cpu
