// The optimizers in float64, straight from their papers and PyTorch's documentation.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "keyrow/rules.h"

namespace keyrow::test {

using Doubles = std::vector<double>;

struct ReferenceRow {
  Doubles weight;
  Doubles first = Doubles(weight.size());
  Doubles second = Doubles(weight.size());
  Doubles largest = Doubles(weight.size());
};

template <class Rule>
Doubles with_decay(const Rule& rule, const ReferenceRow& row, Doubles gradient, double decay) {
  for (std::size_t c = 0; c < gradient.size(); ++c) {
    gradient[c] = (rule.maximize ? -gradient[c] : gradient[c]) + decay * row.weight[c];
  }
  return gradient;
}

inline void update(const Sgd& rule, double /*step*/, ReferenceRow& row, const Doubles& raw) {
  const Doubles g = with_decay(rule, row, raw, rule.weight_decay);
  for (std::size_t c = 0; c < g.size(); ++c) row.weight[c] -= rule.lr * g[c];
}

template <class Rule>
void adagrad(const Rule& rule, double step, ReferenceRow& row, const Doubles& raw, bool rowwise) {
  const Doubles g = with_decay(rule, row, raw, rule.weight_decay);
  double mean_square = 0;
  for (const double value : g) mean_square += value * value / static_cast<double>(g.size());
  for (std::size_t c = 0; c < g.size(); ++c) {
    row.second[c] += rowwise ? mean_square : g[c] * g[c];
    row.weight[c] -= rule.lr / (1 + (step - 1) * rule.lr_decay) * g[c] /
                     (std::sqrt(rule.initial_accumulator_value + row.second[c]) + rule.eps);
  }
}

inline void update(const Adagrad& rule, double step, ReferenceRow& row, const Doubles& raw) {
  adagrad(rule, step, row, raw, false);
}

inline void update(const RowwiseAdagrad& rule, double step, ReferenceRow& row, const Doubles& raw) {
  adagrad(rule, step, row, raw, true);
}

template <class Rule>
void adam(const Rule& rule, double step, ReferenceRow& row, const Doubles& g) {
  for (std::size_t c = 0; c < g.size(); ++c) {
    row.first[c] = rule.beta1 * row.first[c] + (1 - rule.beta1) * g[c];
    row.second[c] = rule.beta2 * row.second[c] + (1 - rule.beta2) * g[c] * g[c];
    row.largest[c] = std::max(row.largest[c], row.second[c]);
    const double m = row.first[c] / (1 - std::pow(rule.beta1, step));
    const double v =
        (rule.amsgrad ? row.largest : row.second)[c] / (1 - std::pow(rule.beta2, step));
    row.weight[c] -= rule.lr * m / (std::sqrt(v) + rule.eps);
  }
}

inline void update(const Adam& rule, double step, ReferenceRow& row, const Doubles& raw) {
  adam(rule, step, row, with_decay(rule, row, raw, rule.weight_decay));
}

inline void update(const AdamW& rule, double step, ReferenceRow& row, const Doubles& raw) {
  for (double& weight : row.weight) weight *= 1 - rule.lr * rule.weight_decay;
  adam(rule, step, row, with_decay(rule, row, raw, 0));
}

inline void update(const Ftrl& rule, double /*step*/, ReferenceRow& row, const Doubles& g) {
  for (std::size_t c = 0; c < g.size(); ++c) {
    double& z = row.first[c];
    double& n = row.second[c];
    z += g[c] - (std::sqrt(n + g[c] * g[c]) - std::sqrt(n)) / rule.lr * row.weight[c];
    n += g[c] * g[c];
    const double curvature = (rule.beta + std::sqrt(n)) / rule.lr + rule.l2;
    row.weight[c] = std::abs(z) <= rule.l1 ? 0 : -(z - std::copysign(rule.l1, z)) / curvature;
  }
}

}  // namespace keyrow::test
