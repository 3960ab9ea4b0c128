// The update rules of the optimizers. Each acts on the touched rows only, after each key's
// gradients are summed, and uses the table's step count where it needs one.
#pragma once

#include <variant>

namespace keyrow {

struct Sgd {
  double lr = 1e-3;
  double weight_decay = 0;
  bool maximize = false;
};

struct Adagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;
};

// Adagrad with one accumulator per row: the running sum of the mean squared gradient.
struct RowwiseAdagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;
};

// Adds its weight decay to the gradient.
struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
};

// Decays the row directly. `lr` and `weight_decay` lie in [0, 10], the betas and `eps` in [0, 1).
struct AdamW {
  double lr = 1e-2;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.004;
  bool amsgrad = false;
  bool maximize = false;
};

// FTRL-Proximal (McMahan et al., 2013). A step with `lr` 0 changes nothing.
struct Ftrl {
  double lr = 0.1;
  double beta = 1;
  double l1 = 0;
  double l2 = 0;
  double initial_n = 0;  // Is added to the sum of squared gradients, and is not stored with it.
};

using UpdateRule = std::variant<Sgd, Adagrad, RowwiseAdagrad, Adam, AdamW, Ftrl>;

// Throws std::invalid_argument if a value is out of its range.
void validate(const UpdateRule& rule);

}  // namespace keyrow
