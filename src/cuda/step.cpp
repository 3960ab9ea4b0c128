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
struct Kept {
  std::shared_ptr<const void> owner;
  platform::Stream stream;  // On which the owner's memory may be used again once it is let go.
  Buffer<float> copy;
};

// Tables that share a rule and a number of lanes, and so a sort and a launch.
struct Cohort {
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
                       .tally = table.keys.tally,
                       .coefficients = job.coefficients,
                       .noise_seed = derive(table.initial.seed, job.step),
                       .aligned = aligned});
    label_end += store.keys().capacity() + 1;
    entries += ids;
    pitch = std::max(pitch, table.rows.pitch);
  }

  math::RuleKind kind;
  int shift;
  std::vector<Source> sources = {};
  std::vector<Target> targets = {};
  std::size_t label_end = 0;
  std::size_t entries = 0;
  std::size_t last_count = 0;
  std::uint32_t pitch = 0;
};

std::vector<Cohort> cohorts_of(std::span<const StepJob> jobs) {
  std::vector<Cohort> cohorts;
  for (const StepJob& job : jobs) {
    std::size_t ids = 0;
    for (const PendingGradient& gradient : job.gradients) ids += feature_of(gradient).count;
    if (ids == 0) continue;
    if (ids >= platform::kSaturated) {
      fail("step", "a table has gradients for ", ids,
           " ids, and one step on a GPU takes fewer than 2^31; step more often");
    }
    const int shift = lane_shift(store_of(job).options().dim);
    const auto found = std::ranges::find_if(cohorts, [&](const Cohort& cohort) {
      return cohort.kind == job.coefficients.kind && cohort.shift == shift &&
             cohort.entries + ids < platform::kSaturated &&
             cohort.label_end + store_of(job).keys().capacity() < std::numeric_limits<RowId>::max();
    });
    (found != cohorts.end() ? *found : cohorts.emplace_back(Cohort{job.coefficients.kind, shift}))
        .add(job, ids);
  }
  return cohorts;
}

// A cohort with all its memory.
class Summation {
 public:
  Summation(const Call& call, const Cohort& cohort)
      : call_(call),
        cohort_(cohort),
        sources_(call.upload(cohort.sources)),
        targets_(call.upload(cohort.targets)),
        grouping_(call, cohort.entries, cohort.label_end, cohort.pitch * sizeof(float)) {}

  template <class Task, class... Rest>
  void run(Rest... rest) const {
    call_.launch(cohort_.entries,
                 ListGradients{runs_of(sources_, cohort_.sources.size()), grouping_.entries()});
    const Sums sums =
        grouping_.group<float>(runs_of(targets_, cohort_.targets.size()), cohort_.shift);
    call_.launch(grouping_.threads(cohort_.shift), Task{sums, rest...});
  }

  void update() const {
    switch (cohort_.kind) {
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
  const Cohort& cohort_;
  Buffer<Source> sources_;
  Buffer<Target> targets_;
  Grouping grouping_;
};

// The gradients are let go when the step returns, which is before it has read them.
void hold_back_other_streams(const Call& call, std::span<const StepJob> jobs) {
  const platform::Event done = call.context().last_call;
  platform::Stream latest = call.stream();
  for (const StepJob& job : jobs) {
    for (const PendingGradient& gradient : job.gradients) {
      const Kept& kept = *static_cast<const Kept*>(gradient.owner.get());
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

}  // namespace

Gradient keep(const Call& call, const Gradient& gradient) {
  MatrixView<const float> values = gradient.values;
  const auto kept = std::make_shared<Kept>();
  if (values.rows == 0) return {values, kept};
  if (gradient.owner && call.is_here(values.data)) {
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
  const Retention retention(call, jobs);  // First, since it may move the rows.
  const std::vector<Cohort> cohorts = cohorts_of(jobs);
  std::vector<Summation> summations;
  summations.reserve(cohorts.size());
  for (const Cohort& cohort : cohorts) summations.emplace_back(call, cohort);
  const std::vector<TableView> unreported = unreported_tables(jobs);
  const Buffer<TableView> unreported_here = call.upload(unreported);
  ready();
  for (const Summation& summation : summations) summation.update();
  hold_back_other_streams(call, jobs);
  retention.run();
  call.launch(unreported.size(), ReportTallies{unreported_here.data()});
}

double squared_norm(const Call& call, std::span<const StepJob> jobs) {
  const Buffer<SquareBins> bins = call.zeros<SquareBins>(1);
  for (const Cohort& cohort : cohorts_of(jobs))
    Summation(call, cohort).run<AddSquares>(bins.data());
  const SquareBins totals = call.read(bins.data());
  ExactSum sum;
  for (const auto& copy : totals.digits) {
    for (std::size_t bin = 0; bin < std::size(copy); ++bin) {
      for (int d = 0; d < 3; ++d) sum.add_digits(bin, copy[bin][d], 32 * d);
    }
  }
  if (totals.infinities != 0) sum.add(std::numeric_limits<double>::infinity());
  if (totals.nans != 0) sum.add(std::numeric_limits<double>::quiet_NaN());
  return sum.value();
}

}  // namespace keyrow::gpu
