// CountNet learns a label from ids and numbers, on the CPU.
//
// For each id, each number's bucket and, where there are few columns, each pair of ids, a table
// keeps how often it occurred, the sum of its labels and a weight. Each id also has a vector. The
// score is the sum of the weights, the vectors' factorization-machine term, and an MLP on all of it
// and on the numbers. A row is never scored, in training, from counts that hold its own label.
//
//   const Recipe recipe = choose_recipe(columns, {.rows = n, .ids = ids});
//   CountNet model({.columns = columns, .recipe = recipe});
//   if (recipe.in_memory) {
//     model.hold(all_rows);                       // Several epochs, each in a new order.
//     while (!model.finished()) model.train_held();
//   } else {
//     model.prepare(first_rows);                  // One pass.
//     for (const Examples& block : blocks) model.train(block);
//   }
//   model.predict(new_rows, scores);
//   save(path, model.tables(), {.tensors = model.state()});
//
// Results have the same bits at any number of threads, and across state() and set_state() with
// save() and load() of tables(). So they have on every instruction set, unless row-wise Adagrad
// trains vectors that are wider than 4.
//
// Every call is thread-safe. One that is refused, with std::invalid_argument or std::logic_error,
// has changed nothing. Training may also stop halfway through a step: with std::bad_alloc, or with
// std::overflow_error where a value would not have been finite. No such value is stored, but the
// model then throws std::logic_error until set_state(), and its tables must be loaded again too.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "keyrow/arrays.h"
#include "keyrow/checkpoint.h"
#include "keyrow/options.h"
#include "keyrow/tensor.h"

namespace keyrow {

enum class Objective : std::uint8_t { kBinary, kRegression };  // Log-loss, or squared error.

// Names follow the rule of a table's, and are distinct within each list.
struct ColumnNames {
  std::vector<std::string> numbers;
  std::vector<std::string> ids;  // A cell may hold any number of ids.
};

// Rows in the order of the model's columns. Their memory may be reused as soon as a call returns.
struct Examples {
  // NaN is a missing value, which has a bucket of its own; infinities are refused. It gives the
  // number of rows, even with no columns.
  MatrixView<const float> numbers;
  std::span<const Key> keys = {};              // Column after column, as in a JaggedBatch.
  std::span<const std::int32_t> lengths = {};  // Of each cell, likewise. Empty if all are 1.
  std::span<const float> labels = {};          // In [0, 1], or for a regression within 1e15 of 0.
  std::span<const float> weights = {};  // In [0, 1e15]; only their ratios count. Empty if all 1.
};

enum class VectorOptimizer : std::uint8_t { kRowwiseAdagrad, kAdagrad, kAdam, kAdamW, kSgd, kFtrl };
enum class DenseOptimizer : std::uint8_t { kAdam, kSgd };

// The sizes and rates of a model; by default those for a large log. Keep it with the model's state,
// which fits no other.
struct Recipe {
  // Whether the training rows are few enough for hold(): at most kMaxHeldRows and kMaxHeldCells.
  bool in_memory = false;
  // In memory, 0 stands for as many as help on a tenth of the rows, and then one on all of them.
  // Otherwise the caller makes the passes; see forget().
  std::int64_t epochs = 1;
  std::int64_t batch_size = 1024;
  std::int64_t dim = 4;
  std::vector<std::int64_t> hidden = {32, 16};  // The widths of the MLP.
  std::int64_t buckets = 64;                    // For each number, at most.
  bool pairs = false;  // Whether pairs of id columns are counted, if there are at most 12 columns.
  VectorOptimizer optimizer = VectorOptimizer::kRowwiseAdagrad;
  double lr = 0.02;  // Both rates are for the mean loss of a batch.
  DenseOptimizer dense_optimizer = DenseOptimizer::kAdam;
  double dense_lr = 0.002;
  double weight_lr = 1;         // The share of a Newton step that an id's own weight takes.
  double input_dropout = 0;     // Of what the MLP reads from the count tables.
  double vector_dropout = 0.3;  // Of whole vectors.
  double averaging = 0.995;     // The decay of the MLP's running average, which is what predicts.
};

inline constexpr std::uint64_t kMaxHeldRows = 250'000;
inline constexpr std::uint64_t kMaxHeldCells = 4'000'000;  // Numbers and ids.

struct DataSize {
  std::uint64_t rows = 0;  // To train on. Beyond kMaxHeldRows an estimate will do.
  std::uint64_t ids = 0;   // In those rows; 0 stands for one in each cell.
};

// What is set here is taken as it is, and the rest is chosen to suit it.
struct RecipeOverrides {
  std::optional<std::int64_t> epochs = std::nullopt;
  std::optional<std::int64_t> batch_size = std::nullopt;
  std::optional<std::int64_t> dim = std::nullopt;
  std::optional<VectorOptimizer> optimizer = std::nullopt;
  std::optional<double> lr = std::nullopt;
  std::optional<DenseOptimizer> dense_optimizer = std::nullopt;
  std::optional<double> dense_lr = std::nullopt;
};

Recipe choose_recipe(const ColumnNames& columns, DataSize size,
                     const RecipeOverrides& overrides = {});

// One line for people to read.
std::string describe(const Recipe& recipe);

struct ColumnPair {
  std::string table;  // Its name in the module "pairs".
  std::size_t first;  // Among the id columns.
  std::size_t second;
};

// The pairs of id columns that a model counts, in the order of the MLP's inputs.
std::vector<ColumnPair> counted_pairs(const ColumnNames& columns, const Recipe& recipe);

// A factor on `lr` and `dense_lr`. It rises linearly over the warm-up. With `decay_steps`, it is
// (1 - (step - start) / decay_steps) ^ decay_power after `decay_start` or the warm-up, down to 0.
struct RateSchedule {
  std::int64_t warmup_steps = 0;
  std::int64_t decay_start = 0;
  std::int64_t decay_steps = 0;
  double decay_power = 2;
};

struct CountNetOptions {
  ColumnNames columns;
  Recipe recipe;
  Objective objective = Objective::kBinary;
  std::uint64_t seed = 0;
  RateSchedule schedule = {};
  RowType dtype = RowType::kFloat32;  // Of the vectors. Counts are exact, up to 2^48, with any.
  // As in TableOptions, for the tables of ids and of pairs. A key is counted once it has a row.
  std::int64_t min_count = 1;
  std::optional<std::int64_t> max_rows = std::nullopt;
  Eviction eviction = Eviction::kLru;
  std::optional<std::int64_t> ttl_steps = std::nullopt;
};

// Of the rows that a call has trained on, each as it was scored before its step.
struct TrainingLoss {
  double sum = 0;     // Of weight times log-loss, or times squared error.
  double weight = 0;  // Of those rows.
  std::uint64_t rows = 0;
};

// A binary model's logits tell rows apart whose probabilities would round to the same float. A
// regression's scores are always on the label's scale.
enum class ScoreScale : std::uint8_t { kLabel, kLogit };

class CountNet {
 public:
  explicit CountNet(const CountNetOptions& options);
  CountNet(CountNet&&) noexcept;
  CountNet& operator=(CountNet&&) noexcept;
  ~CountNet();

  const CountNetOptions& options() const;

  // Fixes the buckets and the scales of numbers, labels and weights from some training rows, such
  // as the first 65,536. A new model needs this, hold() or set_state() first.
  void prepare(const Examples& sample);

  // Takes a step for each batch, in order, and a short one for the rest. A batch reads its counts
  // and then adds to them. Calls give the same bits as one, if all but the last hold whole batches.
  TrainingLoss train(const Examples& examples);

  // Rows must leave the counts before train() gets them again. forget() takes out rows that were
  // trained on, and is complete once it has had all of a pass. If there were no others before that
  // pass, forget_all() does the same at once. The MLP and the vectors stay, and so does the weight
  // of a key that still has a count.
  void forget(const Examples& examples);
  void forget_all();

  // Copies all the training rows, for train_held(), and prepares a new model from them. After
  // set_state() it takes the same rows again, so that training goes on where it was.
  void hold(const Examples& examples);

  // Trains to the end of the present epoch, or for `max_steps`; where it is cut changes no bit.
  // Each epoch has its own order and counts from zero, so the model predicts best at the end of
  // one. Afterwards train() may add other rows, and then there can be no more epochs.
  TrainingLoss train_held(std::uint64_t max_steps = std::numeric_limits<std::uint64_t>::max());
  bool finished() const;
  std::uint64_t epochs() const;  // That train_held() has completed.
  std::uint64_t steps() const;

  // Writes a probability or a prediction for each row, which depends on no other row. It reads no
  // labels or weights and changes nothing. Returns, for each id column, its ids that have no count.
  std::vector<std::uint64_t> predict(const Examples& examples, std::span<float> scores,
                                     ScoreScale scale = ScoreScale::kLabel) const;

  // For save() and load(), while no other call runs. The modules are "vectors" and "counts" for
  // each id column, "buckets" for each number, and "pairs". The optimizers belong to the model.
  std::vector<CheckpointTable> tables() const;

  // A copy of all that is not in the tables, as flat float32 and float64 arrays.
  Tensors state() const;
  void set_state(const Tensors& state);

  // For a model that has only been prepared: goes on from the state of one with the same objective,
  // `dim`, `hidden`, `buckets` and `pairs`, and perhaps other columns. Those of the same name keep
  // what was learned, once their tables are loaded, and new ones start with no effect on the MLP.
  // Steps count from 0. Train it with train().
  void warm_start(const ColumnNames& earlier_columns, const Tensors& earlier);

  // A warm start from the model itself, in place, while no other call runs. The recipe must keep
  // `dim`, `hidden`, `buckets`, `pairs` and both optimizers. It touches no row of the tables.
  void restart(const Recipe& recipe, const RateSchedule& schedule);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace keyrow
