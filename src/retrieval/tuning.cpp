#include "retrieval/tuning.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "learn/kernels.h"
#include "retrieval/cholesky.h"
#include "retrieval/dot.h"
#include "retrieval/queries.h"

namespace keyrow::retrieval {
namespace {

constexpr int kMaxNewtonSteps = 12;
constexpr double kMinNewtonGain = 2e-4;  // In the loss.
constexpr std::size_t kUsersPerSum = 64;
constexpr std::size_t kPaddedFeatures = round_up(kFeatures, learn::kMaxLanes);

// One user's candidates. It is empty unless some of them are among the user's pairs.
struct Example {
  std::vector<Weights> features;
  Weights mean_of_hits = {};
  float mass = 0;  // The share of the user's pairs that are candidates.
};

Example example_of(const ModelArrays& model, const Candidates& candidates,
                   std::span<const Interactions::Pair> pairs) {
  std::vector<std::size_t> hits;
  const std::span<const std::uint32_t> items = candidates.items();
  for (std::size_t c = 0; c < items.size(); ++c) {
    if (std::ranges::binary_search(pairs, model.items.keys[items[c]], {},
                                   &Interactions::Pair::item))
      hits.push_back(c);
  }
  Example example;
  if (hits.empty()) return example;
  example.features.resize(items.size());
  for (std::size_t f = 0; f < kFeatures; ++f) {
    const std::span<const float> values = candidates.feature(f);
    for (std::size_t c = 0; c < items.size(); ++c) example.features[c][f] = values[c];
    for (const std::size_t c : hits)
      example.mean_of_hits[f] += values[c] / static_cast<float>(hits.size());
  }
  example.mass = static_cast<float>(hits.size()) / static_cast<float>(pairs.size());
  return example;
}

std::vector<Example> examples_of(const ModelArrays& model, const Interactions& validation) {
  std::vector<Example> examples(validation.users().size());
  run_queries(
      model, examples.size(), {},
      [&](std::size_t user, History& history) {
        history.read_user(model, model.find(Side::kUser, validation.users()[user]));
      },
      [&](std::size_t user, const History& history, Candidates& candidates,
          std::optional<std::span<const Scored>> nearest) -> std::size_t {
        if (history.sources.empty()) return 0;
        if (!candidates.walk(model, history) && !nearest)
          return kWalkCandidates + history.seen.size();
        candidates.describe(model, history, nearest.value_or(std::span<const Scored>()), false);
        examples[user] = example_of(model, candidates, validation.pairs(user));
        return 0;
      });
  std::erase_if(examples, [](const Example& example) { return example.features.empty(); });
  return examples;
}

// The summed loss at some weights, with its first and second derivatives.
struct Expansion {
  double loss = 0;
  std::vector<double> gradient = std::vector<double>(kFeatures);
  std::vector<double> hessian = std::vector<double>(kFeatures * kFeatures);

  void add(const Expansion& other) {
    loss += other.loss;
    std::ranges::transform(gradient, other.gradient, gradient.begin(), std::plus());
    std::ranges::transform(hessian, other.hessian, hessian.begin(), std::plus());
  }
};

Expansion expansion_of(std::span<const Example> examples, const Weights& weights) {
  Expansion sums;
  std::vector<float> chances;
  std::vector<std::array<float, kPaddedFeatures>> deviations;
  std::array<float, kFeatures* kPaddedFeatures> products = {};
  for (const auto& [features, mean_of_hits, mass] : examples) {
    chances.clear();
    for (const Weights& x : features) chances.push_back(dot(x.data(), weights.data(), kFeatures));
    const float highest = std::ranges::max(chances);
    float total = 0;
    for (float& chance : chances) total += chance = std::exp(std::max(chance - highest, -40.0F));
    Weights mean = {};
    for (std::size_t c = 0; c < features.size(); ++c) {
      const float chance = chances[c] /= total;
      for (std::size_t f = 0; f < kFeatures; ++f) mean[f] += chance * features[c][f];
    }
    sums.loss += mass * (highest + std::log(double{total}) -
                         dot(mean_of_hits.data(), weights.data(), kFeatures));
    for (std::size_t f = 0; f < kFeatures; ++f)
      sums.gradient[f] += mass * (mean[f] - mean_of_hits[f]);

    deviations.resize(std::max(deviations.size(), features.size()));
    for (std::size_t c = 0; c < features.size(); ++c) {
      const float scale = std::sqrt(mass * chances[c]);
      for (std::size_t f = 0; f < kFeatures; ++f)
        deviations[c][f] = scale * (features[c][f] - mean[f]);
    }
    const float* rows = deviations[0].data();
    learn::kernels().multiply({rows, 1, kPaddedFeatures, rows, kPaddedFeatures, products.data(),
                               kPaddedFeatures, kFeatures, kPaddedFeatures, features.size(), true});
  }
  for (std::size_t i = 0; i < sums.hessian.size(); ++i)
    sums.hessian[i] = products[i / kFeatures * kPaddedFeatures + i % kFeatures];
  return sums;
}

Expansion penalized_expansion(std::span<const Example> examples, const Weights& weights,
                              double penalty) {
  std::vector<Expansion> parts(divide_up(examples.size(), kUsersPerSum));
  parallel_for(parts.size(), threads_for(parts.size(), 1), [&](std::size_t part, int /*worker*/) {
    const std::span<const Example> rest = examples.subspan(part * kUsersPerSum);
    parts[part] = expansion_of(rest.first(std::min(kUsersPerSum, rest.size())), weights);
  });
  Expansion total;
  for (const Expansion& part : parts) total.add(part);
  for (std::size_t f = 0; f < kFeatures; ++f) {
    const double distance = weights[f] - kPriorWeights[f];
    total.loss += penalty * distance * distance / 2;
    total.gradient[f] += penalty * distance;
    total.hessian[f * kFeatures + f] += penalty;
  }
  return total;
}

}  // namespace

Tuned tune_weights(const ModelArrays& model, const Interactions& validation) {
  const std::vector<Example> examples = examples_of(model, validation);
  const double guess = std::log(static_cast<double>(model.item_count()));
  if (examples.empty()) return {kPriorWeights, guess};
  double mass = 0;
  for (const Example& example : examples) mass += example.mass;

  // Much lies in the differences between similar features, which only many users can show.
  const double penalty = 0.03 + 50 / mass;
  Weights weights = model.weights;
  Expansion here = penalized_expansion(examples, weights, penalty);
  double length = 1;
  for (int attempt = 0; attempt < kMaxNewtonSteps; ++attempt) {
    const Cholesky factor(here.hessian, kFeatures, 1e-7);
    std::vector<double> step = here.gradient;
    factor.solve(step);
    double gain = 0;  // That a whole step promises.
    for (const double part : step) gain += part * part / 2;
    if (gain < kMinNewtonGain * mass) break;
    factor.solve_transposed(step);
    Weights next = weights;
    for (std::size_t f = 0; f < kFeatures; ++f) next[f] -= static_cast<float>(length * step[f]);
    Expansion there = penalized_expansion(examples, next, penalty);
    if (there.loss < here.loss) {
      weights = next;
      here = std::move(there);
      length = 1;
    } else {
      length /= 4;
    }
  }
  return {weights,
          guess + (here.loss - mass * guess) / static_cast<double>(validation.users().size())};
}

}  // namespace keyrow::retrieval
