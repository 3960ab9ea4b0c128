#include "learn/network.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "base/error.h"
#include "base/random.h"
#include "learn/recipe.h"
#include "table/coefficients.h"

namespace keyrow::learn {
namespace {

constexpr std::size_t kCellGrain = 512;       // Fewer are not worth a thread.
constexpr std::size_t kForgottenRows = 4096;  // At a time.
constexpr std::size_t kRunInputs = 32;

[[noreturn]] void diverged(std::uint64_t step, const char* what) {
  fail<std::overflow_error>("train", what, " would not be finite in step ", step,
                            "; lower the learning rates, or the largest row weights");
}

}  // namespace

Network::Network(CountNetOptions options)
    : options_(std::move(options)),
      layout_(options_.columns, options_.recipe),
      state_(layout_, options_),
      readings_(layout_.fields().size()) {
  fields_.reserve(readings_.size());
  for (std::size_t f = 0; f < readings_.size(); ++f) fields_.emplace_back(options_, layout_, f);
  for (std::size_t l = 0; l < layout_.layers().size(); ++l) {
    const std::size_t inputs = layout_.layers()[l].inputs;
    for (std::size_t first = 0; first < inputs; first += kRunInputs) {
      weight_runs_.push_back({l, first, std::min(kRunInputs, inputs - first)});
    }
  }
}

std::vector<CheckpointTable> Network::tables() const {
  std::vector<CheckpointTable> tables;
  for (const Field& field : fields_) field.list_tables(tables);
  return tables;
}

void Network::restart(Recipe recipe, const RateSchedule& schedule) {
  options_.recipe = std::move(recipe);
  options_.schedule = schedule;
  for (Field& field : fields_) field.note_new_rate();
  state_.steps = 0;
  state_.progress = {.phase = EpochProgress::kStreamed};
}

void Network::read_keys(std::size_t field, const Batch& batch, FieldAccess access,
                        FieldReading& reading, FieldScratch& scratch) const {
  const FieldSpec& spec = fields_[field].spec();
  const bool is_number = spec.kind == FieldSpec::Kind::kBuckets;
  const NumberScale scale(is_number ? state_.scale(spec.column) : std::span<const float>());
  reading.keys.collect(spec, batch, scale, scratch.keys);
  fields_[field].read(access, reading);
}

void Network::write_inputs(std::size_t field, const Field::Inputs& inputs, FieldReading& reading,
                           FieldScratch& scratch, const Tiles& tiles) const {
  fields_[field].write_inputs(inputs, reading, scratch, tiles);
  const FieldSpec& spec = fields_[field].spec();
  if (spec.kind != FieldSpec::Kind::kBuckets) return;
  const NumberScale scale(state_.scale(spec.column));
  for (std::size_t first = 0; first < inputs.rows; first += kTileRows) {
    scale.standardize({&scratch.keys.numbers[first], std::min(kTileRows, inputs.rows - first)},
                      &tiles.at(layout_.number_line(spec.column), first));
  }
}

RowTerms Network::counted_terms(const CheckedExamples& examples, std::size_t row) const {
  const float count = state_.labels.count_of(examples.weight(row));
  return {count, count * static_cast<float>(examples.label(row) - state_.labels.center), 0, 0};
}

int Network::prepare_threads(std::size_t rows) {
  const int threads = threads_for(rows * fields_.size(), kCellGrain);
  scratch_.resize(std::max<std::size_t>(scratch_.size(), threads));
  terms_.resize(rows);
  return threads;
}

void Network::step(const Batch& batch, TrainingLoss& loss) {
  const std::size_t rows = batch.rows.size();
  const int threads = prepare_threads(rows);
  if (tile_rows_ < rows) {
    gradients_.resize(layout_.weight_count());
    tiles_ = Tiles(layout_, rows);
    tile_rows_ = rows;
  }
  const Prior prior = state_.labels.prior(options_.objective);
  const std::uint64_t stream = derive(mix64(~options_.seed), state_.updates);
  const auto dropout = static_cast<float>(options_.recipe.vector_dropout);
  parallel_for(fields_.size(), threads, Scheduling::kWorkStealing, [&](std::size_t f, int worker) {
    read_keys(f, batch, FieldAccess::kTrain, readings_[f], scratch_[worker]);
    write_inputs(f, {prior, rows, dropout, derive(stream, 2 * f)}, readings_[f], scratch_[worker],
                 *tiles_);
  });
  run_tiles(batch, prior, stream, threads);

  double sum = 0;
  double weight = 0;
  for (std::size_t r = 0; r < rows; ++r) {
    const double row_weight = batch.examples.weight(batch.rows[r]);
    sum += row_weight * tiles_->at(layout_.tile().loss_line, r);
    weight += row_weight;
  }
  if (!std::isfinite(sum)) diverged(state_.steps + 1, "the loss");
  update(rows, rate_factor(options_.schedule, state_.steps + 1), threads);
  ++state_.steps;
  ++state_.updates;
  loss = {loss.sum + sum, loss.weight + weight, loss.rows + rows};
}

void Network::run_tiles(const Batch& batch, const Prior& prior, std::uint64_t stream, int threads) {
  const TileLayout& layout = layout_.tile();
  const Tiles& tiles = *tiles_;
  const std::size_t rows = batch.rows.size();
  parallel_for(
      divide_up(rows, kTileRows), threads, Scheduling::kWorkStealing, [&](std::size_t t, int) {
        const std::size_t end = std::min(rows, (t + 1) * kTileRows);
        for (std::size_t r = t * kTileRows; r < end; ++r) {
          terms_[r] = counted_terms(batch.examples, batch.rows[r]);
          tiles.at(layout.label_line, r) = batch.examples.label(batch.rows[r]);
          tiles.at(layout.row_weight_line, r) = terms_[r].count;
        }
        const TileTask task = {.layout = &layout,
                               .weights = state_.weights.data(),
                               .tile = tiles.tile(t),
                               .prior = prior,
                               .dropout = static_cast<float>(options_.recipe.input_dropout),
                               .stream = derive(stream, 2 * t + 1)};
        kernels().forward(task);
        kernels().backward(task);
        for (std::size_t r = t * kTileRows; r < end; ++r) {
          terms_[r].gradient = tiles.at(layout_.layers().back().gradient_line, r);
          terms_[r].curvature = tiles.at(layout.curvature_line, r);
        }
      });
}

void Network::update(std::size_t rows, double factor, int threads) {
  const Recipe& recipe = options_.recipe;
  const std::uint64_t step = state_.updates + 1;
  // Early on the average covers about the last tenth of the steps.
  const double gain = std::max(1 - recipe.averaging, 10 / (9 + static_cast<double>(step)));
  const LayerUpdateTask common = {.layer = nullptr,
                                  .first_input = 0,
                                  .inputs = 0,
                                  .tiles = tiles_->tile(0),
                                  .tile_floats = layout_.tile_floats(),
                                  .rows = rows,
                                  .gradient_scale = 1 / static_cast<float>(recipe.batch_size),
                                  .coefficients = coefficients(dense_rule(recipe, factor), step),
                                  .average_gain = static_cast<float>(gain),
                                  .gradients = gradients_.data(),
                                  .weights = state_.weights.data(),
                                  .first_moments = state_.first_moments.data(),
                                  .second_moments = state_.second_moments.data(),
                                  .averages = state_.averages.data()};
  // Each task has a field and an even share of the weights, so a thread keeps its fields' rows.
  const std::size_t tasks = fields_.size();
  parallel_for(tasks, threads, Scheduling::kWorkStealing, [&](std::size_t f, int worker) {
    if (!fields_[f].add(terms_, &*tiles_, factor, readings_[f], scratch_[worker])) {
      diverged(state_.steps + 1, "a row of a table");
    }
    const std::size_t runs = weight_runs_.size();
    for (std::size_t r = runs * f / tasks; r < runs * (f + 1) / tasks; ++r) {
      LayerUpdateTask task = common;
      task.layer = &layout_.layers()[weight_runs_[r].layer];
      task.first_input = weight_runs_[r].first_input;
      task.inputs = weight_runs_[r].inputs;
      if (!kernels().update_layer(task)) diverged(state_.steps + 1, "a weight of the MLP");
    }
  });
}

void Network::forget(const Batch& batch) {
  for (std::size_t first = 0; first < batch.rows.size(); first += kForgottenRows) {
    const RowList rows =
        batch.rows.subspan(first, std::min(kForgottenRows, batch.rows.size() - first));
    const int threads = prepare_threads(rows.size());
    for (std::size_t r = 0; r < rows.size(); ++r) {
      const RowTerms terms = counted_terms(batch.examples, rows[r]);
      terms_[r] = {-terms.count, -terms.sum, 0, 0};
    }
    parallel_for(
        fields_.size(), threads, Scheduling::kWorkStealing, [&](std::size_t f, int worker) {
          FieldScratch& scratch = scratch_[worker];
          read_keys(f, {batch.examples, rows}, FieldAccess::kForget, scratch.reading, scratch);
          if (!fields_[f].add(terms_, nullptr, 0, scratch.reading, scratch)) {
            diverged(state_.steps + 1, "a count");
          }
        });
  }
}

void Network::untrain() {
  State fresh(layout_, options_);
  fresh.scales = std::move(state_.scales);
  fresh.labels = state_.labels;
  fresh.steps = state_.steps;
  fresh.progress = state_.progress;
  state_ = std::move(fresh);
  for (Field& field : fields_) field.clear_vectors();
}

void Network::clear_counts() {
  parallel_for(fields_.size(), num_threads(), Scheduling::kWorkStealing,
               [&](std::size_t f, int /*worker*/) { fields_[f].clear_counts(); });
}

std::vector<std::uint64_t> Network::predict(const Batch& batch, std::span<float> scores,
                                            ScoreScale scale) const {
  struct Worker {
    std::optional<Tiles> tiles;
    FieldScratch scratch;
    std::vector<std::uint64_t> unknown;
  };
  const std::size_t rows = batch.rows.size();
  const std::size_t columns = options_.columns.ids.size();
  const int threads = threads_for(rows, kTileRows);
  const std::size_t chunk = std::clamp<std::size_t>(divide_up(rows, threads), 1, 8 * kTileRows);
  const Prior prior = state_.labels.prior(options_.objective);
  const TileLayout& tile = layout_.tile();
  const bool logits = prior.binary && scale == ScoreScale::kLogit;
  const std::size_t line =
      logits ? tile.layers[tile.layer_count - 1].output_line : tile.prediction_line;
  std::vector<Worker> workers(threads);
  parallel_for(divide_up(rows, chunk), threads, [&](std::size_t c, int w) {
    auto& [tiles, scratch, unknown] = workers[w];
    if (!tiles) tiles.emplace(layout_, chunk);
    unknown.resize(columns);
    const RowList own = batch.rows.subspan(c * chunk, std::min(chunk, rows - c * chunk));
    for (std::size_t f = 0; f < fields_.size(); ++f) {
      read_keys(f, {batch.examples, own}, FieldAccess::kRead, scratch.reading, scratch);
      write_inputs(f, {prior, own.size(), 0, 0}, scratch.reading, scratch, *tiles);
      if (f < columns) unknown[f] += fields_[f].unknown(scratch.reading);
    }
    for (std::size_t t = 0; t * kTileRows < own.size(); ++t) {
      kernels().forward({&layout_.tile(), state_.averages.data(), tiles->tile(t), prior, 0, 0});
    }
    for (std::size_t r = 0; r < own.size(); ++r) {
      const float score = scores[c * chunk + r] = tiles->at(line, r);
      if (!std::isfinite(score)) {
        fail<std::overflow_error>("predict", "the score of row ", own[r], " is not finite");
      }
    }
  });
  std::vector<std::uint64_t> unknown(columns);
  for (const Worker& worker : workers) {
    for (std::size_t c = 0; c < worker.unknown.size(); ++c) unknown[c] += worker.unknown[c];
  }
  return unknown;
}

}  // namespace keyrow::learn
