#include "learn/epochs.h"

#include <algorithm>
#include <utility>

#include "base/random.h"
#include "math/initial.h"

namespace keyrow::learn {
namespace {

// The loss on the validation rows must fall by this share within so many steps, or one epoch.
constexpr double kMinImprovement = 0.001;
constexpr std::uint64_t kPatienceSteps = 120;
// If it has risen by this share by then, or the mean label does better, the model has begun to
// learn its rows by heart. A smaller rise is often chance.
constexpr double kMaxRise = 0.012;
// After a rise of this share, the best epoch was too near the edge to rely on. On enough rows it
// is no chance, and there is no need to wait.
constexpr double kSteepRise = 0.1;
constexpr std::size_t kMinRowsToStopEarly = 64;
// It also ends once it has passed both of these.
constexpr std::uint64_t kMaxEpochs = 40;
constexpr std::uint64_t kMaxSteps = 4000;

void shuffle(std::span<std::uint32_t> rows, std::uint64_t stream) {
  for (std::size_t i = rows.size(); i > 1; --i) {
    std::swap(rows[i - 1], rows[(derive(stream, i) >> 32) * i >> 32]);
  }
}

// Weighted, but not divided by the weights.
double summed_loss(const Network& network, const Batch& batch, std::span<const float> scores) {
  const auto ln = [](float x) { return math::logarithm<math::Scalar>(std::max(x, 1e-7F)); };
  double sum = 0;
  for (std::size_t r = 0; r < scores.size(); ++r) {
    const double label = batch.examples.label(batch.rows[r]);
    sum += batch.examples.weight(batch.rows[r]) *
           (network.options().objective == Objective::kBinary
                ? -label * ln(scores[r]) - (1 - label) * ln(1 - scores[r])
                : (scores[r] - label) * (scores[r] - label));
  }
  return std::max(sum, 0.0);
}

void end_epoch(Network& network, const Batch& validation) {
  EpochProgress& progress = network.state().progress;
  ++progress.epochs;
  const std::uint64_t steps = std::exchange(progress.steps, 0);
  if (progress.phase == EpochProgress::kLast && progress.epochs >= progress.best_epoch) {
    progress.phase = EpochProgress::kEnded;
  }
  if (progress.phase != EpochProgress::kValidated) return;
  std::vector<float> scores(validation.rows.size());
  network.predict(validation, scores);
  const double loss = summed_loss(network, validation, scores);
  if (progress.epochs == 1 || loss < progress.best_loss * (1 - kMinImprovement)) {
    progress.best_loss = loss;
    progress.best_epoch = progress.epochs;
  }
  const bool is_steep = loss > progress.best_loss * (1 + kSteepRise);
  if ((is_steep && scores.size() >= kMinRowsToStopEarly) ||
      progress.epochs - progress.best_epoch >= divide_up(kPatienceSteps, steps) ||
      (progress.epochs >= kMaxEpochs && progress.epochs * steps >= kMaxSteps)) {
    progress.phase = EpochProgress::kLast;
    // Such a model starts again, for as many epochs as did it good.
    const LabelStatistics& labels = network.state().labels;
    std::ranges::fill(scores, static_cast<float>(labels.center + labels.sum / labels.count));
    const double loss_of_mean = summed_loss(network, validation, scores);
    const bool overfits = loss > std::min(progress.best_loss * (1 + kMaxRise), loss_of_mean);
    if (overfits) network.untrain();
    if (is_steep && progress.best_epoch > 1) --progress.best_epoch;
    progress.best_epoch = progress.epochs + (overfits ? progress.best_epoch : 1);
  }
}

}  // namespace

bool epochs_finished(const EpochProgress& progress, const Recipe& recipe) {
  return progress.phase >= EpochProgress::kEnded ||
         (progress.phase == EpochProgress::kFixed &&
          std::cmp_greater_equal(progress.epochs, recipe.epochs));
}

TrainingLoss continue_epoch(Network& network, const CheckedExamples& examples,
                            std::uint64_t max_steps) {
  const CountNetOptions& options = network.options();
  EpochProgress& progress = network.state().progress;
  const std::uint64_t stream = mix64(options.seed + 1);
  std::vector<std::uint32_t> order = all_rows(examples.size());
  shuffle(order, stream);
  const std::size_t tenth = order.size() / 10;
  const std::vector<std::uint32_t> validation(order.end() - static_cast<std::ptrdiff_t>(tenth),
                                              order.end());
  if (progress.phase == EpochProgress::kValidated) order.resize(order.size() - tenth);
  shuffle(order, derive(stream, progress.epochs));

  const auto batch_size = static_cast<std::size_t>(options.recipe.batch_size);
  const std::size_t steps = divide_up(order.size(), batch_size);
  TrainingLoss loss;
  for (; max_steps > 0 && progress.steps < steps; --max_steps, ++progress.steps) {
    if (progress.steps == 0) network.clear_counts();
    const RowList rest = RowList(order).subspan(progress.steps * batch_size);
    network.step({examples, rest.first(std::min(rest.size(), batch_size))}, loss);
  }
  if (progress.steps >= steps) end_epoch(network, {examples, validation});
  return loss;
}

}  // namespace keyrow::learn
