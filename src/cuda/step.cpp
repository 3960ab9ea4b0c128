#include "cuda/step.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/exact_sum.h"
#include "cuda/gather.h"
#include "cuda/grouping.h"
#include "cuda/retention.h"
#include "cuda/tasks/gradients.h"
#include "cuda/tasks/members.h"
#include "cuda/tasks/norm.h"
#include "cuda/tasks/sums.h"
#include "cuda/tasks/update.h"

namespace keyrow::gpu {
namespace {

// The owner of every pending gradient on a GPU.
struct KeptGradient {
  std::shared_ptr<const void> owner;
  platform::Stream stream;  // The stream on which the owner may reuse its memory after release.
  Buffer<float> copy;
};

// Tables that share a rule and a number of lanes, and so a sort and a launch.
struct UpdateGroup {
  void add(const StepJob& job, std::size_t ids) {
    const GpuStore& store = store_of(job);
    const TableView table = store.view();
    bool aligned = true;
    for (const PendingGradient& gradient : job.gradients) {
      if (feature_of(gradient).count == 0) continue;
      Source source = plan_of(gradient).source(gradient.feature, gradient.values, gradient.stride);
      source.first = sources.empty() ? 0 : sources.back().first + last_count;
      source.scale = gradient.scale * job.sign;
      source.base = static_cast<std::uint32_t>(label_end);
      sources.push_back(source);
      last_count = feature_of(gradient).count;
      aligned &= allows_quads(gradient.values, gradient.stride, table.rows.dim);
    }
    targets.push_back({.first = label_end,
                       .rows = table.rows,
                       .members = table.keys.members,
                       .saved = table.keys.saved,
                       .counters = table.keys.counters,
                       .coefficients = job.coefficients,
                       .noise_seed = derive(table.initial.seed, job.step),
                       .aligned = aligned});
    jobs.push_back(&job);
    label_end += store.keys().capacity() + 1;
    entries += ids;
    pitch = std::max(pitch, table.rows.pitch);
  }

  math::RuleKind kind;
  int shift;
  std::vector<Source> sources = {};
  std::vector<Target> targets = {};
  std::vector<const StepJob*> jobs = {};  // Of each target.
  std::size_t label_end = 0;
  std::size_t entries = 0;
  std::size_t last_count = 0;
  std::uint32_t pitch = 0;
};

std::vector<UpdateGroup> update_groups_of(std::span<const StepJob> jobs) {
  std::vector<UpdateGroup> groups;
  for (const StepJob& job : jobs) {
    std::size_t ids = 0;
    for (const PendingGradient& gradient : job.gradients) ids += feature_of(gradient).count;
    if (ids == 0) continue;
    if (ids >= platform::kSaturated) {
      fail("step", "a table has gradients for ", ids,
           " ids, and one step on a GPU takes fewer than 2^31; step more often");
    }
    const int shift = lane_shift(store_of(job).options().dim);
    const auto found = std::ranges::find_if(groups, [&](const UpdateGroup& group) {
      return group.kind == job.coefficients.kind && group.shift == shift &&
             group.entries + ids < platform::kSaturated &&
             group.label_end + store_of(job).keys().capacity() < std::numeric_limits<RowId>::max();
    });
    (found != groups.end() ? *found
                           : groups.emplace_back(UpdateGroup{job.coefficients.kind, shift}))
        .add(job, ids);
  }
  return groups;
}

// An update group with all its GPU memory.
class Summation {
 public:
  Summation(const Call& call, const UpdateGroup& group)
      : call_(call),
        group_(group),
        sources_(call.upload(group.sources)),
        targets_(call.upload(group.targets)),
        grouping_(call, group.entries, group.label_end, group.pitch * sizeof(float)) {}

  template <class Task, class... Rest>
  void run(Rest... rest) const {
    call_.launch(group_.entries,
                 ListGradients{runs_of(sources_, group_.sources.size()), grouping_.entries()});
    const Sums sums =
        grouping_.group<float>(runs_of(targets_, group_.targets.size()), group_.shift);
    call_.launch(grouping_.threads(group_.shift), Task{sums, rest...});
  }

  void update() const {
    switch (group_.kind) {
      case math::RuleKind::kSgd:
        return run<UpdateRows<math::SgdRule>>();
      case math::RuleKind::kAdagrad:
        return run<UpdateRows<math::AdagradRule>>();
      case math::RuleKind::kRowwiseAdagrad:
        return run<UpdateRowwise>();
      case math::RuleKind::kAdam:
        return run<UpdateRows<math::AdamRule<false>>>();
      case math::RuleKind::kAmsgrad:
        return run<UpdateRows<math::AdamRule<true>>>();
      case math::RuleKind::kFtrl:
        return run<UpdateRows<math::FtrlRule>>();
    }
  }

 private:
  const Call& call_;
  const UpdateGroup& group_;
  Buffer<Source> sources_;
  Buffer<Target> targets_;
  Grouping grouping_;
};

// The gradients are released when the step returns, before its kernels have read them. So the
// streams on which their memory may be reused must wait for those kernels.
void order_other_streams_after_step(const Call& call, std::span<const StepJob> jobs) {
  const platform::Event done = call.context().last_call;
  platform::Stream latest = call.stream();
  for (const StepJob& job : jobs) {
    for (const PendingGradient& gradient : job.gradients) {
      const KeptGradient& kept = *static_cast<const KeptGradient*>(gradient.owner.get());
      if (!kept.owner || kept.stream == call.stream() || kept.stream == latest) continue;
      platform::record(done, call.stream());
      platform::order_after(latest = kept.stream, done);
    }
  }
}

// The host learns of skipped updates from the report of a lookup that may insert. These tables are
// trained without one.
std::vector<TableView> unreported_tables(std::span<const StepJob> jobs) {
  std::vector<TableView> views;
  const auto counts = [](const PendingGradient& gradient) { return feature_of(gradient).counts; };
  for (const StepJob& job : jobs) {
    if (!std::ranges::all_of(job.gradients, counts)) views.push_back(store_of(job).view());
  }
  return views;
}

double total_of(std::span<const SquareBins> copies) {
  ExactSum sum;
  for (const SquareBins& bins : copies) {
    for (std::size_t bin = 0; bin < std::size(bins.digits); ++bin) {
      for (int d = 0; d < 3; ++d) {
        if (bins.digits[bin][d] != 0) sum.add_digits(bin, bins.digits[bin][d], 32 * d);
      }
    }
    if (bins.infinities != 0) sum.add(std::numeric_limits<double>::infinity());
    if (bins.nans != 0) sum.add(std::numeric_limits<double>::quiet_NaN());
  }
  return sum.value();
}

}  // namespace

Gradient keep(const Call& call, const Gradient& gradient) {
  MatrixView<const float> values = gradient.values;
  const auto kept = std::make_shared<KeptGradient>();
  if (values.rows == 0) return {values, kept};
  if (gradient.owner && call.is_on_gpu(values.data)) {
    kept->owner = gradient.owner;
    kept->stream = call.stream();
    return {values, kept};
  }
  const std::size_t rows = values.stride == 0 ? 1 : values.rows;
  const std::size_t bytes = values.columns * sizeof(float);
  const StagedInput<float> input(call, values, rows);
  kept->copy = call.buffer<float>(rows * values.columns);
  copy_rows(call,
            {reinterpret_cast<const char*>(input.slice(0, rows)), rows, bytes,
             values.stride * sizeof(float)},
            {nullptr, false}, rows, reinterpret_cast<char*>(kept->copy.data()));
  values.data = kept->copy.data();
  if (values.stride != 0) values.stride = values.columns;
  return {values, kept};
}

void step(const Call& call, std::span<const StepJob> jobs, const std::function<void()>& ready) {
  Retention retention(call, jobs);  // First, since it may move the rows.
  const std::vector<UpdateGroup> groups = update_groups_of(jobs);
  std::vector<Summation> summations;
  summations.reserve(groups.size());
  for (const UpdateGroup& group : groups) summations.emplace_back(call, group);
  const std::vector<TableView> unreported = unreported_tables(jobs);
  const Buffer<TableView> unreported_on_gpu = call.upload(unreported);
  ready();
  for (const Summation& summation : summations) summation.update();
  order_other_streams_after_step(call, jobs);
  retention.run();
  call.launch(unreported.size(), ReportCounters{unreported_on_gpu.data()});
}

std::vector<double> squared_norms(const Call& call, std::span<const StepJob> jobs) {
  // Tables that are few get several copies of their bins, so that atomics seldom contend.
  const std::size_t copies = std::clamp<std::size_t>(256 / (jobs.size() + 1), 1, 16);
  const Buffer<SquareBins> bins = call.zeros<SquareBins>(jobs.size() * copies);
  std::vector<const StepJob*> measured;
  for (const UpdateGroup& group : update_groups_of(jobs)) {
    Summation(call, group)
        .run<AddSquares>(bins.data() + measured.size() * copies,
                         static_cast<std::uint32_t>(copies));
    measured.insert(measured.end(), group.jobs.begin(), group.jobs.end());
  }
  std::vector<SquareBins> totals(jobs.size() * copies);
  call.copy(totals.data(), bins.data(), totals.size() * sizeof(SquareBins));
  std::vector<double> squares(jobs.size());
  for (std::size_t m = 0; m < measured.size(); ++m) {
    squares[measured[m] - jobs.data()] = total_of(std::span(totals).subspan(m * copies, copies));
  }
  return squares;
}

}  // namespace keyrow::gpu
