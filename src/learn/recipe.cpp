#include "learn/recipe.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <set>
#include <sstream>

#include "base/error.h"
#include "learn/layout.h"

namespace keyrow {
namespace {

struct OptimizerTraits {
  const char* name;
  double relative_lr;  // To row-wise Adagrad's.
};

// In the order of VectorOptimizer.
constexpr std::array<OptimizerTraits, 6> kVectorOptimizers = {{{"rowwise-adagrad", 1},
                                                               {"adagrad", 1},
                                                               {"adam", 0.02},
                                                               {"adamw", 0.02},
                                                               {"sgd", 100},
                                                               {"ftrl", 100}}};

const OptimizerTraits& traits_of(VectorOptimizer optimizer) {
  return kVectorOptimizers.at(static_cast<std::size_t>(optimizer));
}

template <class T>
void check_range(const char* name, T value, double low, double high) {
  if (static_cast<double>(value) >= low && static_cast<double>(value) <= high) return;
  fail("CountNet", name, " = ", value, " must lie in [", low, ", ", high, "]");
}

}  // namespace

Recipe choose_recipe(const ColumnNames& columns, DataSize size, const RecipeOverrides& overrides) {
  const std::uint64_t cells =
      size.rows * columns.numbers.size() + std::max(size.ids, size.rows * columns.ids.size());
  Recipe recipe;
  recipe.in_memory = size.rows <= kMaxHeldRows && cells <= kMaxHeldCells;
  if (recipe.in_memory) {
    // A pair costs as much as a column, and on a large log its table could grow with every row.
    constexpr std::uint64_t kMaxPairCells = 2'000'000;
    const std::uint64_t ids = columns.ids.size();
    recipe.pairs = ids > 1 && ids <= learn::kMaxPairedColumns &&
                   size.rows * ids * (ids - 1) / 2 <= kMaxPairCells;
    recipe.epochs = 0;
    recipe.batch_size = std::clamp<std::int64_t>(std::bit_floor(size.rows / 24), 16, 256);
    recipe.hidden = {64, 32};
    recipe.buckets = 128;
    recipe.input_dropout = 0.05;
    recipe.averaging = 0.99;
  } else {
    recipe.batch_size = std::clamp<std::int64_t>(std::bit_floor(size.rows / 512), 128, 1024);
  }
  // A vector meets those of all other columns, so the noise of its steps grows with their number.
  recipe.lr = 0.5 / static_cast<double>(std::max<std::size_t>(columns.ids.size(), 2));
  // Adam moves each weight alike, so a unit moves the more, the more inputs it has.
  const auto width = static_cast<double>(columns.numbers.size() + columns.ids.size());
  recipe.dense_lr *= std::min(1.0, std::sqrt(64 / width));
  recipe.epochs = overrides.epochs.value_or(recipe.epochs);
  recipe.batch_size = overrides.batch_size.value_or(recipe.batch_size);
  recipe.dim = overrides.dim.value_or(recipe.dim);
  recipe.optimizer = overrides.optimizer.value_or(recipe.optimizer);
  recipe.lr = overrides.lr.value_or(recipe.lr * traits_of(recipe.optimizer).relative_lr);
  recipe.dense_optimizer = overrides.dense_optimizer.value_or(recipe.dense_optimizer);
  if (recipe.dense_optimizer == DenseOptimizer::kSgd) recipe.dense_lr *= 50;
  recipe.dense_lr = overrides.dense_lr.value_or(recipe.dense_lr);
  return recipe;
}

std::string describe(const Recipe& recipe) {
  std::ostringstream text;
  text.precision(3);
  if (recipe.epochs == 0) {
    text << "epochs while they help";
  } else {
    text << recipe.epochs << (recipe.epochs == 1 ? " epoch" : " epochs");
  }
  text << (recipe.in_memory ? ", in memory" : ", streamed") << "; batches of " << recipe.batch_size
       << "; vectors of " << recipe.dim << ", " << traits_of(recipe.optimizer).name << " at "
       << recipe.lr << "; layers of ";
  for (const std::int64_t width : recipe.hidden) text << width << ", ";
  text << "1, " << (recipe.dense_optimizer == DenseOptimizer::kAdam ? "adam" : "sgd") << " at "
       << recipe.dense_lr << (recipe.pairs ? "; pairs of ids" : "");
  return text.str();
}

namespace learn {

void check_columns(const char* operation, const ColumnNames& columns) {
  if (columns.numbers.empty() && columns.ids.empty()) fail(operation, "there are no columns");
  for (const std::vector<std::string>* names : {&columns.numbers, &columns.ids}) {
    std::set<std::string_view> seen;
    for (const std::string& name : *names) {
      if (!seen.insert(name).second) fail(operation, "column '", name, "' is given more than once");
    }
  }
}

void check_options(const CountNetOptions& options) {
  const Recipe& recipe = options.recipe;
  check_columns("CountNet", options.columns);
  check_range("epochs", recipe.epochs, recipe.in_memory ? 0 : 1, 1e9);
  check_range("batch_size", recipe.batch_size, 1, 1 << 24);
  check_range("dim", recipe.dim, 1, 8192);
  check_range("the number of hidden layers", recipe.hidden.size(), 1, 16);
  for (const std::int64_t width : recipe.hidden) check_range("a layer's width", width, 1, 8192);
  check_range("buckets", recipe.buckets, 1, 4096);
  check_range("dense_lr", recipe.dense_lr, 0, 1000);
  check_range("weight_lr", recipe.weight_lr, 0, 10);
  check_range("input_dropout", recipe.input_dropout, 0, 0.9);
  check_range("vector_dropout", recipe.vector_dropout, 0, 0.9);
  check_range("averaging", recipe.averaging, 0, 0.999999);
  validate(vector_rule(recipe, 1));
  validate(TableOptions{.dim = recipe.dim,
                        .min_count = options.min_count,
                        .max_rows = options.max_rows,
                        .ttl_steps = options.ttl_steps});
  check_range("warmup_steps", options.schedule.warmup_steps, 0, 1e18);
  check_range("decay_start", options.schedule.decay_start, 0, 1e18);
  check_range("decay_steps", options.schedule.decay_steps, 0, 1e18);
  check_range("decay_power", options.schedule.decay_power, 0, 100);
}

double rate_factor(const RateSchedule& schedule, std::uint64_t step) {
  const auto now = static_cast<double>(step);
  const auto warmup = static_cast<double>(schedule.warmup_steps);
  if (now <= warmup) return now / warmup;
  const double start = std::max(static_cast<double>(schedule.decay_start), warmup);
  if (schedule.decay_steps == 0 || now <= start) return 1;
  const double left = 1 - (now - start) / static_cast<double>(schedule.decay_steps);
  return left > 0 ? std::pow(left, schedule.decay_power) : 0;
}

UpdateRule vector_rule(const Recipe& recipe, double factor) {
  const double lr = recipe.lr * factor;
  // On the summed loss. It keeps the first, tiny gradients of a key from taking a full step.
  constexpr double kFirstAccumulator = 1;
  const auto rows = static_cast<double>(recipe.batch_size);
  const double accumulator = kFirstAccumulator / (rows * rows);
  switch (recipe.optimizer) {
    case VectorOptimizer::kRowwiseAdagrad:
      return RowwiseAdagrad{.lr = lr, .initial_accumulator_value = accumulator};
    case VectorOptimizer::kAdagrad:
      return Adagrad{.lr = lr, .initial_accumulator_value = accumulator};
    case VectorOptimizer::kAdam:
      return Adam{.lr = lr};
    case VectorOptimizer::kAdamW:
      return AdamW{.lr = lr};
    case VectorOptimizer::kSgd:
      return Sgd{.lr = lr};
    case VectorOptimizer::kFtrl:
      return Ftrl{.lr = lr};
  }
  fail("CountNet", "there is no optimizer ", static_cast<int>(recipe.optimizer));
}

UpdateRule dense_rule(const Recipe& recipe, double factor) {
  const double lr = recipe.dense_lr * factor;
  if (recipe.dense_optimizer == DenseOptimizer::kSgd) return Sgd{.lr = lr};
  return Adam{.lr = lr};
}

}  // namespace learn
}  // namespace keyrow
