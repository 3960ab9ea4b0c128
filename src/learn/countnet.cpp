// Checks each call, and locks.
#include "keyrow/countnet.h"

#include <algorithm>
#include <mutex>
#include <shared_mutex>
#include <tuple>

#include "base/error.h"
#include "base/shared_mutex.h"
#include "learn/copies.h"
#include "learn/epochs.h"
#include "learn/recipe.h"

namespace keyrow {

using learn::CheckedExamples;
using learn::EpochProgress;

struct CountNet::Parts {
  explicit Parts(const CountNetOptions& options) : network(options) {}

  void check_whole(const char* operation) const {
    if (!interrupted) return;
    fail<std::logic_error>(operation, "the model cannot be used until it is loaded again: ",
                           "training stopped halfway through a step");
  }

  void check_ready(const char* operation) const {
    check_whole(operation);
    if (!network.state().prepared()) {
      fail<std::logic_error>(operation, "the model has seen no rows; prepare() comes first");
    }
  }

  void check_untrained(const char* operation) const {
    check_whole(operation);
    if (network.state().steps > 0 || network.state().progress.phase != EpochProgress::kNone) {
      fail<std::logic_error>(operation, "the model has already begun to train");
    }
  }

  // Runs a change that cannot be undone if it fails.
  template <class Change>
  void change(const Change& body) {
    interrupted = true;
    body();
    interrupted = false;
  }

  // The same, for one that epochs over held rows could not follow.
  template <class Change>
  void stream(const Change& body) {
    network.state().progress.phase = EpochProgress::kStreamed;
    held.reset();
    change(body);
  }

  mutable SharedMutex mutex;
  learn::Network network;
  std::unique_ptr<CheckedExamples> held;
  bool interrupted = false;
};

CountNet::CountNet(const CountNetOptions& options) {
  learn::check_options(options);
  parts_ = std::make_unique<Parts>(options);
}

CountNet::CountNet(CountNet&&) noexcept = default;
CountNet& CountNet::operator=(CountNet&&) noexcept = default;
CountNet::~CountNet() = default;

const CountNetOptions& CountNet::options() const { return parts_->network.options(); }

void CountNet::prepare(const Examples& sample) {
  const CheckedExamples checked("prepare", sample, options(), /*labelled=*/true);
  const std::lock_guard lock(parts_->mutex);
  parts_->check_untrained("prepare");
  parts_->network.state().prepare("prepare", checked, options());
}

TrainingLoss CountNet::train(const Examples& examples) {
  const CheckedExamples checked("train", examples, options(), /*labelled=*/true);
  const std::vector<std::uint32_t> all = learn::all_rows(checked.size());
  const auto batch_size = static_cast<std::size_t>(options().recipe.batch_size);
  const std::lock_guard lock(parts_->mutex);
  parts_->check_ready("train");
  TrainingLoss loss;
  if (all.empty()) return loss;
  parts_->stream([&] {
    for (std::size_t first = 0; first < all.size(); first += batch_size) {
      const learn::RowList rows(&all[first], std::min(batch_size, all.size() - first));
      parts_->network.step({checked, rows}, loss);
      for (const std::uint32_t row : rows) {
        parts_->network.state().labels.add(checked.label(row), checked.weight(row));
      }
    }
  });
  return loss;
}

void CountNet::forget(const Examples& examples) {
  const CheckedExamples checked("forget", examples, options(), /*labelled=*/true);
  const std::vector<std::uint32_t> all = learn::all_rows(checked.size());
  const std::lock_guard lock(parts_->mutex);
  parts_->check_ready("forget");
  parts_->stream([&] { parts_->network.forget({checked, all}); });
}

void CountNet::forget_all() {
  const std::lock_guard lock(parts_->mutex);
  parts_->check_ready("forget_all");
  parts_->stream([&] { parts_->network.clear_counts(); });
}

void CountNet::hold(const Examples& examples) {
  auto held = std::make_unique<CheckedExamples>("hold", examples, options(), /*labelled=*/true);
  held->copy();
  const std::uint64_t fingerprint = held->fingerprint();
  if (auto weights = merged_weights(*held, options().columns))
    held->set_weights(std::move(*weights));
  const bool stops_itself = options().recipe.epochs == 0;
  const std::lock_guard lock(parts_->mutex);
  parts_->check_whole("hold");
  learn::State& state = parts_->network.state();
  EpochProgress& progress = state.progress;
  if (progress.phase == EpochProgress::kStreamed) {
    fail<std::logic_error>("hold", "the counts hold rows from train() or from an earlier model");
  }
  if (progress.phase == EpochProgress::kNone) {
    state.prepare("hold", *held, options());
    progress.phase = stops_itself ? EpochProgress::kValidated : EpochProgress::kFixed;
    progress.fingerprint = fingerprint;
  } else if (progress.fingerprint != fingerprint) {
    fail("hold", "these are not the rows that the model began with");
  }
  parts_->held = std::move(held);
}

TrainingLoss CountNet::train_held(std::uint64_t max_steps) {
  const std::lock_guard lock(parts_->mutex);
  parts_->check_whole("train_held");
  TrainingLoss loss;
  if (epochs_finished(parts_->network.state().progress, options().recipe)) return loss;
  if (!parts_->held) fail<std::logic_error>("train_held", "there are no rows; hold() comes first");
  parts_->change([&] { loss = continue_epoch(parts_->network, *parts_->held, max_steps); });
  return loss;
}

bool CountNet::finished() const {
  const std::shared_lock lock(parts_->mutex);
  return epochs_finished(parts_->network.state().progress, options().recipe);
}

std::uint64_t CountNet::epochs() const {
  const std::shared_lock lock(parts_->mutex);
  return parts_->network.state().progress.epochs;
}

std::uint64_t CountNet::steps() const {
  const std::shared_lock lock(parts_->mutex);
  return parts_->network.state().steps;
}

std::vector<std::uint64_t> CountNet::predict(const Examples& examples, std::span<float> scores,
                                             ScoreScale scale) const {
  const CheckedExamples checked("predict", examples, options(), /*labelled=*/false);
  if (scores.size() != checked.size()) {
    fail("predict", "the result has ", scores.size(), " places for ", checked.size(), " rows");
  }
  const std::vector<std::uint32_t> all = learn::all_rows(checked.size());
  const std::shared_lock lock(parts_->mutex);
  parts_->check_ready("predict");
  return parts_->network.predict({checked, all}, scores, scale);
}

std::vector<CheckpointTable> CountNet::tables() const { return parts_->network.tables(); }

Tensors CountNet::state() const {
  const std::shared_lock lock(parts_->mutex);
  parts_->check_whole("state");
  return parts_->network.state().arrays();
}

void CountNet::set_state(const Tensors& state) {
  learn::State next("set_state", parts_->network.layout(), options().recipe, state);
  const std::lock_guard lock(parts_->mutex);
  parts_->network.state() = std::move(next);
  parts_->held.reset();
  parts_->interrupted = false;
}

void CountNet::warm_start(const ColumnNames& earlier_columns, const Tensors& earlier) {
  learn::check_columns("warm_start", earlier_columns);
  const learn::Layout layout(earlier_columns, options().recipe);
  const learn::State source("warm_start", layout, options().recipe, earlier);
  if (!source.prepared()) fail("warm_start", "the earlier model has seen no rows");
  const std::lock_guard lock(parts_->mutex);
  parts_->check_ready("warm_start");
  parts_->check_untrained("warm_start");
  learn::State next = parts_->network.state();
  next.inherit(parts_->network.layout(), source, layout);
  parts_->network.state() = std::move(next);
}

void CountNet::restart(const Recipe& recipe, const RateSchedule& schedule) {
  const auto shape = [](const Recipe& r) {
    return std::tie(r.dim, r.hidden, r.buckets, r.pairs, r.optimizer, r.dense_optimizer);
  };
  if (shape(recipe) != shape(options().recipe)) {
    fail("restart", "the recipe has other sizes or optimizers than the model");
  }
  CountNetOptions next = options();
  next.recipe = recipe;
  next.schedule = schedule;
  learn::check_options(next);
  const std::lock_guard lock(parts_->mutex);
  parts_->check_ready("restart");
  parts_->stream([&] { parts_->network.restart(std::move(next.recipe), schedule); });
}

}  // namespace keyrow
