// Reading rows for a batch of ids, and handing back their gradients.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "keyrow/arrays.h"
#include "keyrow/batch.h"
#include "keyrow/table.h"

namespace keyrow {

// One input of a batch, looked up in one table. Features may share tables and inputs.
struct Feature {
  Table table;
  std::size_t input = 0;
  Pooling pooling = Pooling::kSum;
};

// What a lookup does with a key that has no row. On a frozen table it always reads as zeros.
enum class LookupMode : std::uint8_t {
  kInsert,   // It gets a row, or counts towards one. Only this mode counts as a use.
  kPreview,  // It reads as under kInsert, but nothing is stored or counted.
  kFind,     // It reads as zeros.
};

struct PlanState;

// Which rows a lookup read. It holds no reference to the batch or the output.
class Plan {
 public:
  explicit Plan(std::shared_ptr<const PlanState> state) : state_(std::move(state)) {}

  // Whether this output came from any table that was not frozen.
  bool trains(std::size_t output = 0) const;

 private:
  friend const PlanState& state_of(const Plan& plan) { return *plan.state_; }

  std::shared_ptr<const PlanState> state_;
};

// Pools each bag of each feature. `output` has one row per sample, and the features' columns side
// by side in their order. An empty bag gives zeros; a weighted mean divides by the count.
Plan lookup(std::span<const Feature> features, const JaggedBatch& batch, MatrixView<float> output,
            LookupMode mode = LookupMode::kInsert);

// Reads one row per id, without pooling or weights: `outputs[f]` has a row for each id of feature
// f.
Plan lookup_sequences(std::span<const Feature> features, const JaggedBatch& batch,
                      std::span<const MatrixView<float>> outputs,
                      LookupMode mode = LookupMode::kInsert);

// The gradient of one output, in that output's shape. A stride of 0 repeats one row.
struct Gradient {
  MatrixView<const float> values;
  // Without an owner the values are copied. With one they are read in place by the next step, and
  // must stay unchanged for as long as Keyrow holds the owner.
  std::shared_ptr<const void> owner = nullptr;
  float scale = 1;  // The values are multiplied by this.
};

// Adds the gradient of an output to what is pending for its tables. No row changes.
void backward(const Plan& plan, const Gradient& gradient, std::size_t output = 0);

// For values that backward() got with an owner: the tables take a copy, and let go of the owner.
void copy_gradient(const Plan& plan, MatrixView<const float> values, std::size_t output = 0);

// Writes the gradient of each weight of a pooled lookup, from the rows as they are now.
void weight_gradient(const Plan& plan, MatrixView<const float> gradient, std::span<float> result);

}  // namespace keyrow
