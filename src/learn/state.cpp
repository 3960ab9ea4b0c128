#include "learn/state.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "learn/number_scale.h"
#include "math/initial.h"

namespace keyrow::learn {
namespace {

using FloatArray = std::vector<float> State::*;
constexpr std::array<std::pair<const char*, FloatArray>, 4> kWeightArrays = {
    {{"weights", &State::weights},
     {"averages", &State::averages},
     {"first_moments", &State::first_moments},
     {"second_moments", &State::second_moments}}};

template <class T>
std::vector<T> array_named(const char* operation, const Tensors& arrays, const char* name,
                           std::size_t size) {
  const auto found = arrays.find(name);
  if (found == arrays.end() || found->second.dtype != dtype_of<T>()) {
    fail(operation, "there is no float", 8 * sizeof(T), " array '", name, "'");
  }
  const std::span<const T> values = found->second.values<T>();
  if (values.size() != size) {
    fail(operation, "'", name, "' has ", values.size(), " values, and the model takes ", size);
  }
  if (!std::ranges::all_of(values, [](T value) { return std::isfinite(value); })) {
    fail(operation, "'", name, "' has a value that is not finite");
  }
  return {values.begin(), values.end()};
}

template <class T>
Tensor owning_tensor(std::vector<T> values) {
  const auto owner = std::make_shared<const std::vector<T>>(std::move(values));
  Tensor tensor = tensor_of(*owner, {owner->size()});
  tensor.owner = owner;
  return tensor;
}

}  // namespace

void LabelStatistics::add(float label, float weight) {
  const double share = count_of(weight);
  count += share;
  sum += share * (label - center);
  squares += share * (label - center) * (label - center);
}

Prior LabelStatistics::prior(Objective objective) const {
  if (objective == Objective::kBinary) {
    const auto mean = static_cast<float>(std::clamp((sum + 0.5) / (count + 1), 1e-7, 1 - 1e-7));
    return {true, mean, math::logarithm<math::Scalar>(mean / (1 - mean)), 1};
  }
  const double mean = sum / count;
  const double deviation = std::sqrt(std::max(squares / count - mean * mean, 0.0));
  // Labels that are all alike give no scale, and the least one then predicts just that label.
  return {false, static_cast<float>(mean), static_cast<float>(center + mean),
          static_cast<float>(std::max(deviation, 1e-18))};
}

State::State(const Layout& layout, const CountNetOptions& options)
    : weights(layout.weight_count()),
      first_moments(weights.size()),
      second_moments(weights.size()),
      scale_floats(NumberScale::floats(options.recipe.buckets)) {
  scales.resize(options.columns.numbers.size() * scale_floats);
  // The biases and the last layer start at zero, so a new model predicts the mean.
  for (const Layer& layer : std::span(layout.layers()).first(layout.layers().size() - 1)) {
    const double bound = 1 / std::sqrt(static_cast<double>(layer.inputs));
    for (std::size_t i = 0; i < (layer.inputs - 1) * layer.outputs; ++i) {
      const std::size_t at = layer.first_weight + i;
      weights[at] = static_cast<float>(bound * (2 * unit_interval(derive(options.seed, at)) - 1));
    }
  }
  averages = weights;
}

State::State(const char* operation, const Layout& layout, const Recipe& recipe,
             const Tensors& arrays)
    : scale_floats(NumberScale::floats(recipe.buckets)) {
  for (const auto& [name, array] : kWeightArrays) {
    this->*array = array_named<float>(operation, arrays, name, layout.weight_count());
  }
  scales =
      array_named<float>(operation, arrays, "scales", layout.tile().inputs.numbers * scale_floats);
  const std::vector<double> sums = array_named<double>(operation, arrays, "labels", 5);
  labels = {sums[0], sums[1], sums[2], sums[3], sums[4]};
  const std::vector<double> at = array_named<double>(operation, arrays, "progress", 8);
  if (labels.unit_weight < 0 || (prepared() && labels.count <= 0) ||
      std::ranges::min(second_moments) < 0 || std::ranges::min(at) < 0 ||
      std::ranges::max(std::span(at).first(7)) > 0x1p53 ||
      at[2] > double{EpochProgress::kStreamed}) {
    fail(operation, "the state has a value that no model could have");
  }
  const auto whole = [&](std::size_t i) { return static_cast<std::uint64_t>(at[i]); };
  steps = whole(0);
  updates = whole(1);
  progress = {.phase = static_cast<EpochProgress::Phase>(whole(2)),
              .fingerprint = whole(3),
              .epochs = whole(4),
              .steps = whole(5),
              .best_loss = at[7],
              .best_epoch = whole(6)};
}

Tensors State::arrays() const {
  Tensors result;
  for (const auto& [name, array] : kWeightArrays) result[name] = owning_tensor(this->*array);
  result["scales"] = owning_tensor(scales);
  result["labels"] = owning_tensor<double>(
      {labels.unit_weight, labels.center, labels.count, labels.sum, labels.squares});
  std::vector<double> at;
  for (const std::uint64_t whole :
       {steps, updates, std::uint64_t{progress.phase}, progress.fingerprint, progress.epochs,
        progress.steps, progress.best_epoch}) {
    at.push_back(static_cast<double>(whole));
  }
  at.push_back(progress.best_loss);
  result["progress"] = owning_tensor(std::move(at));
  return result;
}

void State::prepare(const char* operation, const CheckedExamples& sample,
                    const CountNetOptions& options) {
  double weight = 0;
  double sum = 0;
  std::size_t rows = 0;
  for (std::size_t row = 0; row < sample.size(); ++row) {
    weight += sample.weight(row);
    sum += double{sample.weight(row)} * sample.label(row);
    rows += sample.weight(row) > 0 ? 1 : 0;
  }
  if (rows == 0) fail(operation, "there are no rows, or all their weights are 0");

  const std::size_t columns = options.columns.numbers.size();
  std::vector<float> fitted(scales.size());
  parallel_for(columns, threads_for(columns * sample.size(), 4096), [&](std::size_t column, int) {
    NumberScale::fit(sample, column, options.recipe.buckets,
                     std::span(fitted).subspan(column * scale_floats, scale_floats));
  });
  scales = std::move(fitted);
  labels = {.unit_weight = weight / static_cast<double>(rows),
            .center = options.objective == Objective::kBinary ? 0 : sum / weight};
  for (std::size_t row = 0; row < sample.size(); ++row) {
    labels.add(sample.label(row), sample.weight(row));
  }
}

void State::inherit(const Layout& layout, const State& earlier, const Layout& earlier_layout) {
  std::map<std::pair<FieldSpec::Kind, std::string_view>, std::size_t> earlier_fields;
  for (const FieldSpec& field : earlier_layout.fields()) {
    earlier_fields.emplace(std::pair(field.kind, std::string_view(field.name)),
                           earlier_fields.size());
  }
  const std::size_t width = layout.layers()[0].outputs;
  const auto copy = [&](std::size_t from_line, std::size_t to_line, std::size_t count) {
    for (const auto& [name, array] : kWeightArrays) {
      std::copy_n(&(earlier.*array)[from_line * width], count, &(this->*array)[to_line * width]);
    }
  };
  // Adam's bias correction is over, so a new weight needs a second moment of the usual size.
  const std::size_t earlier_bias = earlier_layout.layers()[0].inputs - 1;
  const std::size_t bias = layout.layers()[0].inputs - 1;
  for (std::size_t i = 0; i < bias * width; ++i) {
    weights[i] = averages[i] = 0;
    second_moments[i] = earlier.second_moments[earlier_bias * width + i % width];
  }
  copy(earlier_bias, bias, weights.size() - bias * width);
  for (std::size_t f = 0; f < layout.fields().size(); ++f) {
    const FieldSpec& field = layout.fields()[f];
    const auto found = earlier_fields.find({field.kind, field.name});
    if (found == earlier_fields.end()) continue;
    const std::vector<std::size_t> from = earlier_layout.input_lines(found->second);
    const std::vector<std::size_t> to = layout.input_lines(f);
    for (std::size_t i = 0; i < to.size(); ++i) copy(from[i], to[i], width);
    if (field.kind != FieldSpec::Kind::kBuckets) continue;
    std::ranges::copy(earlier.scale(earlier_layout.fields()[found->second].column),
                      &scales[field.column * scale_floats]);
  }
  labels = earlier.labels;
  updates = earlier.updates;
  progress.phase = EpochProgress::kStreamed;
}

}  // namespace keyrow::learn
