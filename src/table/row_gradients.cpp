#include "keyrow/frontend/row_gradients.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <optional>
#include <vector>

#include "base/parallel.h"
#include "base/shapes.h"
#include "keyrow/gradients.h"
#include "table/batch.h"
#include "table/locate.h"

namespace keyrow {
namespace {

constexpr std::size_t kLocateGrain = 4096;
constexpr std::size_t kTransposedRows = 64;
constexpr std::size_t kUnpoolGrain = 1 << 16;  // In floats.

void check_gradient(const char* operation, const RowGradient& gradient) {
  check_shape(operation, "the gradient", gradient.values, gradient.keys.size(),
              gradient.table.dim());
}

Gradient in_place(const RowGradient& gradient) {
  static const auto kCaller = std::make_shared<char>();  // Any owner keeps them from being copied.
  return {gradient.values, kCaller, gradient.scale};
}

// Of the keys that the step would insert. A table of their own sums their duplicates.
double squared_norm_of_new_keys(const RowGradient& gradient) {
  const std::size_t count = gradient.keys.size();
  const std::size_t dim = gradient.table.dim();
  Buffer<bool> found(count);
  gradient.table.contains(gradient.keys, {found.data(), count});
  const std::optional<Key> padding = gradient.table.options().padding_idx;
  std::vector<Key> keys;
  std::vector<float> values;
  for (std::size_t i = 0; i < count; ++i) {
    if (found[i] || gradient.keys[i] == padding) continue;
    keys.push_back(gradient.keys[i]);
    const float* row = gradient.values.data + i * gradient.values.stride;
    values.insert(values.end(), row, row + dim);
  }
  if (keys.empty()) return 0;
  const Table scratch({.dim = gradient.table.options().dim, .init = Constant{}});
  return squared_norm(locate(scratch, keys, LookupMode::kInsert),
                      {.values = {values.data(), keys.size(), dim}, .scale = gradient.scale});
}

}  // namespace

Plan lookup_columns(std::span<const Table> tables, MatrixView<const Key> ids, std::span<Key> keys,
                    MatrixView<float> output, LookupMode mode) {
  std::vector<Feature> features;
  std::vector<MatrixView<float>> outputs;
  std::size_t width = 0;
  for (const Table& table : tables) width += table.dim();
  check_shape("lookup", "the ids", ids, ids.rows, tables.size());
  check_shape("lookup", "the output", output, ids.rows, width);
  if (keys.size() != ids.rows * ids.columns) fail("lookup", "keys must have room for all ids");
  for (std::size_t c = 0, first = 0; c < tables.size(); first += tables[c++].dim()) {
    features.push_back({tables[c], c});
    outputs.push_back(
        {ids.rows > 0 ? output.data + first : nullptr, ids.rows, tables[c].dim(), output.stride});
  }
  const auto transpose = [&](std::size_t block, int /*worker*/) {
    const std::size_t end = std::min(ids.rows, (block + 1) * kTransposedRows);
    for (std::size_t i = end; i < std::min(ids.rows, end + kTransposedRows); ++i) {
      for (std::size_t c = 0; c < ids.columns; c += 8)
        __builtin_prefetch(&ids.data[i * ids.stride + c]);
    }
    for (std::size_t c = 0; c < ids.columns; ++c) {
      for (std::size_t i = block * kTransposedRows; i < end; ++i) {
        keys[c * ids.rows + i] = ids.data[i * ids.stride + c];
      }
    }
  };
  parallel_for((ids.rows + kTransposedRows - 1) / kTransposedRows,
               threads_for(keys.size(), kLocateGrain), Scheduling::kWorkStealing, transpose);
  const JaggedBatch batch = {.keys = keys,
                             .bags = {},
                             .format = BagFormat::kUniform,
                             .inputs = tables.size(),
                             .samples = ids.rows};
  return lookup_sequences(features, batch, outputs, mode);
}

void backward(std::span<const RowGradient> gradients) {
  std::vector<Table> tables;
  std::vector<std::optional<Plan>> plans;
  std::vector<std::size_t> outputs;
  std::size_t ids = 0;  // That have to be searched for.
  std::size_t max_ids = 0;
  const PlanState* current = nullptr;  // Neighbours may share a plan, which is checked once.
  for (const RowGradient& gradient : gradients) {
    check_gradient("backward", gradient);
    tables.push_back(gradient.table);
    if (gradient.plan && (&state_of(*gradient.plan) == current || is_current(*gradient.plan))) {
      current = &state_of(*gradient.plan);
      plans.push_back(gradient.plan);
      outputs.push_back(gradient.output);
      continue;
    }
    plans.emplace_back();
    outputs.push_back(0);
    ids += gradient.keys.size();
    max_ids = std::max(max_ids, gradient.keys.size());
  }
  // Threads take whole searches, unless one is so long that they had better share it.
  const int threads = threads_for(ids, kLocateGrain);
  const bool has_long_search = max_ids * threads > ids && max_ids > 4 * kLocateGrain;
  const auto search = [&](std::size_t g, int /*worker*/) {
    if (!plans[g]) plans[g] = locate(gradients[g].table, gradients[g].keys, LookupMode::kInsert);
  };
  parallel_for(plans.size(), has_long_search ? 1 : threads, Scheduling::kWorkStealing, search);
  try {
    for (std::size_t g = 0; g < plans.size(); ++g) {
      if (const auto& plan = plans[g]) backward(*plan, in_place(gradients[g]), outputs[g]);
    }
  } catch (...) {
    drop_gradients(tables);
    throw;
  }
}

double gradient_norm(const RowGradient& gradient) {
  check_gradient("gradient_norm", gradient);
  if (gradient.table.frozen()) return 0;
  double sum =
      squared_norm(locate(gradient.table, gradient.keys, LookupMode::kFind), in_place(gradient));
  if (gradient.table.options().min_count == 1) sum += squared_norm_of_new_keys(gradient);
  return std::sqrt(sum);
}

void unpool_gradient(const Feature& feature, const JaggedBatch& batch, LookupMode mode,
                     MatrixView<const float> gradient, std::span<float> values,
                     std::span<float> weights) {
  const std::size_t dim = feature.table.dim();
  const std::size_t ids = batch.keys.size();
  const HostBags bags = checked_bags({&feature, 1}, batch);
  check_shape("backward", "the gradient", gradient, batch.samples, dim);
  if (batch.inputs != 1 || values.size() != ids * dim ||
      (!weights.empty() && weights.size() != ids)) {
    fail("backward", "the results do not fit one input of ", ids, " ids");
  }
  if (!weights.empty()) {  // `values` holds the rows, until each is replaced by its gradient.
    const MatrixView<float> rows = {values.data(), ids, dim};
    if (mode == LookupMode::kFind || feature.table.frozen()) {
      feature.table.get(batch.keys, rows);
    } else {
      lookup_sequences({&feature, 1}, batch, {&rows, 1}, LookupMode::kPreview);
    }
  }

  const std::uint32_t* offsets = bags[0].offsets;
  const std::optional<Key> padding = feature.table.options().padding_idx;
  const auto unpool = [&](std::size_t bag) {
    const std::size_t begin = offsets != nullptr ? offsets[bag] : bag;
    const std::size_t end = offsets != nullptr ? offsets[bag + 1] : bag + 1;
    std::size_t count = feature.pooling == Pooling::kMean ? end - begin : 0;
    for (std::size_t i = begin; padding && count > 0 && i < end; ++i) {
      count -= batch.keys[i] == *padding ? 1 : 0;
    }
    const float scale = 1.0F / static_cast<float>(std::max<std::size_t>(count, 1));
    const float* upstream = gradient.data + bag * gradient.stride;
    for (std::size_t i = begin; i < end; ++i) {
      float* row = values.data() + i * dim;
      if (!weights.empty()) weights[i] = scale * std::inner_product(row, row + dim, upstream, 0.0F);
      const float factor = batch.weights ? scale * (*batch.weights)[i] : scale;
      for (std::size_t column = 0; column < dim; ++column) row[column] = factor * upstream[column];
    }
  };
  parallel_ranges(batch.samples, batch.samples * kUnpoolGrain / std::max<std::size_t>(ids * dim, 1),
                  [&](std::size_t begin, std::size_t end) {
                    for (std::size_t bag = begin; bag < end; ++bag) unpool(bag);
                  });
}

}  // namespace keyrow
