// Gradients as plain values, a row for each id, for a framework whose backward pass has no side
// effects. They are for tables on the CPU.
#pragma once

#include <optional>
#include <span>

#include "keyrow/arrays.h"
#include "keyrow/batch.h"
#include "keyrow/lookup.h"
#include "keyrow/table.h"

namespace keyrow {

// Looks each column of `ids` up in its own table, and writes the rows side by side. `keys` gets the
// columns one after another. The plan has an output for each.
Plan lookup_columns(std::span<const Table> tables, MatrixView<const Key> ids, std::span<Key> keys,
                    MatrixView<float> output, LookupMode mode);

struct RowGradient {
  Table table;
  IntView keys;  // With duplicates, each of which counts towards admission and eviction.
  MatrixView<const float> values;
  float scale = 1;
  // Of an unpooled lookup of these very keys in this table. It may save a search, and changes no
  // result.
  std::optional<Plan> plan = std::nullopt;
  std::size_t output = 0;  // Of that lookup.
};

// Makes them pending, as an inserting lookup of the keys and its backward() would. The values are
// read in place, so they must stay until the next step or drop_gradients().
void backward(std::span<const RowGradient> gradients);

// The 2-norm of what a step would apply, after each key's gradients are summed. Changes nothing.
double gradient_norm(const RowGradient& gradient);

// From the gradient of a pooled lookup of one input, writes each id's into `values`, and each
// weight's into `weights`, unless that is empty. `mode` is that of the lookup.
void unpool_gradient(const Feature& feature, const JaggedBatch& batch, LookupMode mode,
                     MatrixView<const float> gradient, std::span<float> values,
                     std::span<float> weights);

}  // namespace keyrow
