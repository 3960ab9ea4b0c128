#include "keyrow/frontend/row_gradients.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "base/parallel.h"
#include "base/shapes.h"
#include "keyrow/gradients.h"
#include "table/batch.h"
#include "table/locate.h"

namespace keyrow {
namespace {

constexpr std::size_t kLocateGrain = 4096;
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

std::vector<Plan> lookup_columns(std::span<const Table> tables, MatrixView<const Key> ids,
                                 std::span<const std::span<Key>> keys, MatrixView<float> output,
                                 LookupMode mode) {
  std::vector<std::size_t> starts = {0};
  for (const Table& table : tables) starts.push_back(starts.back() + table.dim());
  check_shape("lookup", "the ids", ids, ids.rows, tables.size());
  check_shape("lookup", "the output", output, ids.rows, starts.back());
  const auto fits = [&](std::span<Key> column) { return column.size() == ids.rows; };
  if (keys.size() != tables.size() || !std::ranges::all_of(keys, fits)) {
    fail("lookup", "keys must have room for each column of the ids");
  }
  std::vector<Plan> plans(tables.size(), Plan(nullptr));
  const auto look_up = [&](std::size_t c, int /*worker*/) {
    for (std::size_t i = 0; i < ids.rows; ++i) keys[c][i] = ids.data[i * ids.stride + c];
    const Feature feature = {tables[c]};
    const JaggedBatch batch = {
        .keys = keys[c], .bags = {}, .format = BagFormat::kUniform, .samples = ids.rows};
    const MatrixView<float> rows = {ids.rows > 0 ? output.data + starts[c] : nullptr, ids.rows,
                                    tables[c].dim(), output.stride};
    plans[c] = lookup_sequences({&feature, 1}, batch, {&rows, 1}, mode);
  };
  // With fewer tables than threads, they share each lookup instead.
  const int threads = threads_for(ids.rows * tables.size(), kLocateGrain);
  parallel_for(tables.size(), std::cmp_less(tables.size(), threads) ? 1 : threads,
               Scheduling::kWorkStealing, look_up);
  return plans;
}

void backward(std::span<const RowGradient> gradients) {
  std::vector<Table> tables;
  std::vector<std::optional<Plan>> plans;
  std::size_t ids = 0;  // That have to be searched for.
  std::size_t max_ids = 0;
  for (const RowGradient& gradient : gradients) {
    check_gradient("backward", gradient);
    tables.push_back(gradient.table);
    plans.push_back(gradient.plan && is_current(*gradient.plan) ? gradient.plan : std::nullopt);
    if (plans.back()) continue;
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
      if (const auto& plan = plans[g]) backward(*plan, in_place(gradients[g]));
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
