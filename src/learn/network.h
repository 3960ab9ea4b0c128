// A CountNet's work on batches. It checks nothing and takes no lock of its own.
//
// A step has three phases: the fields write their inputs; the tiles go forward and backward; the
// fields and runs of the MLP's weights are updated. Tasks are the same at any number of threads,
// and none adds to what another does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "learn/field.h"
#include "learn/state.h"

namespace keyrow::learn {

class Network {
 public:
  explicit Network(CountNetOptions options);

  const CountNetOptions& options() const { return options_; }
  const Layout& layout() const { return layout_; }
  State& state() { return state_; }
  const State& state() const { return state_; }
  std::vector<CheckpointTable> tables() const;

  // Counts steps from 0 again, with a recipe of the same sizes and optimizers.
  void restart(Recipe recipe, const RateSchedule& schedule);

  // Trains on one batch, and then counts it.
  void step(const Batch& batch, TrainingLoss& loss);

  // Takes any number of rows out of the counts.
  void forget(const Batch& batch);
  void clear_counts();
  // The MLP and the vectors start again from their first values. The steps count on.
  void untrain();

  // For any number of rows. Returns the unknown ids of each column.
  std::vector<std::uint64_t> predict(const Batch& batch, std::span<float> scores,
                                     ScoreScale scale = ScoreScale::kLabel) const;

 private:
  struct WeightRun {
    std::size_t layer;
    std::size_t first_input;
    std::size_t inputs;
  };

  void read_keys(std::size_t field, const Batch& batch, FieldAccess access, FieldReading& reading,
                 FieldScratch& scratch) const;
  void write_inputs(std::size_t field, const Field::Inputs& inputs, FieldReading& reading,
                    FieldScratch& scratch, const Tiles& tiles) const;
  RowTerms counted_terms(const CheckedExamples& examples, std::size_t row) const;
  void run_tiles(const Batch& batch, const Prior& prior, std::uint64_t stream, int threads);
  void update(std::size_t rows, double factor, int threads);
  int prepare_threads(std::size_t rows);

  CountNetOptions options_;
  const Layout layout_;
  State state_;
  std::vector<Field> fields_;
  std::vector<WeightRun> weight_runs_;

  // Working memory for training.
  std::optional<Tiles> tiles_;
  std::size_t tile_rows_ = 0;
  std::vector<FieldReading> readings_;
  std::vector<FieldScratch> scratch_;
  std::vector<RowTerms> terms_;
  std::vector<float> gradients_;
};

}  // namespace keyrow::learn
