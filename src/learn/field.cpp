#include "learn/field.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/random.h"
#include "learn/recipe.h"
#include "learn/vectors.h"

namespace keyrow::learn {
namespace {

// Less is what rounding leaves of rows that have been forgotten. An average row counts 1.
constexpr double kMinCount = 1e-6;

// Writes the changes that add `amount` to the sum of two floats. The table makes each with one
// rounding, and the low part takes up what the high part's loses.
void change_pair(const float* pair, double amount, float* changes) {
  const double total = (double{pair[0]} + pair[1]) + amount;
  changes[0] = static_cast<float>(total) - pair[0];
  changes[1] = static_cast<float>(total - (pair[0] + changes[0])) - pair[1];
}

using Quad = float __attribute__((vector_size(4 * sizeof(float))));

// Four values of each of four keys become four rows of four lines.
void write_transposed(const float* values, const std::uint32_t* places, std::size_t stride,
                      float* out) {
  Quad in[4];
  for (int r = 0; r < 4; ++r) std::memcpy(&in[r], values + places[r] * stride, sizeof(Quad));
  const Quad low[] = {__builtin_shufflevector(in[0], in[1], 0, 4, 1, 5),
                      __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5)};
  const Quad high[] = {__builtin_shufflevector(in[0], in[1], 2, 6, 3, 7),
                       __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7)};
  const Quad lines[] = {__builtin_shufflevector(low[0], low[1], 0, 1, 4, 5),
                        __builtin_shufflevector(low[0], low[1], 2, 3, 6, 7),
                        __builtin_shufflevector(high[0], high[1], 0, 1, 4, 5),
                        __builtin_shufflevector(high[0], high[1], 2, 3, 6, 7)};
  for (int i = 0; i < 4; ++i) std::memcpy(out + i * kTileRows, &lines[i], sizeof(Quad));
}

// Writes the mean of each row's keys' values to `count` lines. Those of a key start at
// values[place * stride].
void write_means(const BatchKeys& keys, std::size_t rows, const float* values, std::size_t stride,
                 std::size_t count, std::size_t line, const Tiles& tiles) {
  const bool is_simple = !keys.has_bags() && count % 4 == 0;
  for (std::size_t first = 0; first < rows; first += kTileRows) {
    const std::size_t size = std::min(kTileRows, rows - first);
    const std::size_t done = is_simple ? size / 4 * 4 : 0;
    float* out = &tiles.at(line, first);
    for (std::size_t i = 0; i < count; i += 4) {
      for (std::size_t r = 0; r < done; r += 4) {
        write_transposed(values + i, keys.places() + first + r, stride, out + i * kTileRows + r);
      }
    }
    for (std::size_t r = done; r < size; ++r) {
      const std::span<const std::uint32_t> bag = keys.bag(first + r);
      for (std::size_t i = 0; i < count; ++i) {
        float sum = -0.0F;  // Adding to it changes no bit, so a bag of one is as a single id.
        for (const std::uint32_t place : bag) sum += values[place * stride + i];
        out[i * kTileRows + r] = sum / static_cast<float>(std::max<std::size_t>(bag.size(), 1));
      }
    }
  }
}

}  // namespace

Field::Field(const CountNetOptions& options, const Layout& layout, std::size_t index)
    : recipe_(&options.recipe), layout_(&layout), index_(index) {
  TableOptions table = {
      .name = spec().name, .dim = kCountColumns, .init = Constant{}, .seed = options.seed};
  if (spec().kind != FieldSpec::Kind::kBuckets) {
    table.min_count = options.min_count;
    table.max_rows = options.max_rows;
    table.eviction = options.eviction;
    table.ttl_steps = options.ttl_steps;
  }
  // This rule adds its "gradient" to the row. So counting is an ordinary step, which admits and
  // evicts the same keys as that of the vectors.
  features_.push_back({Table(table)});
  optimizer_.add_group({&features_[0].table, 1}, Sgd{.lr = 1, .maximize = true});
  if (spec().kind != FieldSpec::Kind::kIds) return;
  table.dim = recipe_->dim;
  table.dtype = options.dtype;
  // The products of all pairs of vectors then start at the same size for any number of columns.
  const double bound = 0.15 / std::sqrt(static_cast<double>(options.columns.ids.size()));
  table.init = Uniform{-bound, bound};
  features_.push_back({Table(table)});
  optimizer_.add_group({&features_[1].table, 1}, vector_rule(*recipe_, 1));
}

void Field::list_tables(std::vector<CheckpointTable>& tables) const {
  constexpr std::array kModules = {"counts", "buckets", "pairs"};
  tables.push_back({features_[0].table, kModules[static_cast<int>(spec().kind)], &optimizer_,
                    /*rows_hold_counts=*/true});
  if (dim() > 0) tables.push_back({features_[1].table, "vectors", &optimizer_});
}

void Field::read(FieldAccess access, FieldReading& reading) const {
  const std::span<const Key> keys = reading.keys.distinct();
  reading.rows.resize(std::max(reading.rows.size(), (keys.size() + 1) * width()));
  float* rows = reading.rows.data();
  if (access == FieldAccess::kRead) {
    // Unlike a lookup, this leaves the tables' statistics alone.
    for (const Feature& feature : features_) {
      feature.table.get(keys, {rows, keys.size(), feature.table.dim(), width()});
      rows += feature.table.dim();
    }
    return;
  }
  const JaggedBatch batch = {.keys = keys,
                             .bags = {},
                             .format = BagFormat::kUniform,
                             .samples = keys.size(),
                             .repeats = reading.keys.repeats()};
  if (access == FieldAccess::kTrain) {
    reading.plan = lookup(features_, batch, {rows, keys.size(), width()});
  } else {
    reading.plan = lookup(std::span(features_).first(1), batch,
                          {rows, keys.size(), kCountColumns, width()}, LookupMode::kFind);
  }
}

std::uint64_t Field::unknown(const FieldReading& reading) const {
  std::uint64_t count = 0;
  const std::span<const std::uint32_t> repeats = reading.keys.repeats();
  for (std::size_t k = 0; k < repeats.size(); ++k) {
    if (reading.rows[k * width() + kCountHigh] == 0) count += 1 + repeats[k];
  }
  return count;
}

void Field::write_inputs(const Inputs& inputs, FieldReading& reading, FieldScratch& scratch,
                         const Tiles& tiles) const {
  const std::size_t size = reading.keys.distinct().size();
  const std::size_t stride = round_up(size, kMaxLanes);
  const std::size_t row_width = width();
  scratch.features.resize(std::max(scratch.features.size(), (kFieldLines + 3) * stride));
  float* features = scratch.features.data();
  float* counts = features + kFieldLines * stride;
  float* sums = counts + stride;
  float* weights = sums + stride;
  for (std::size_t k = 0; k < size; ++k) {
    const float* row = reading.rows.data() + k * row_width;
    counts[k] = row[kCountHigh];
    sums[k] = row[kSumHigh];
    weights[k] = row[kKeyWeight];
  }
  kernels().count_features({inputs.prior, counts, sums, weights, size, features});
  write_means(reading.keys, inputs.rows, features, kFieldLines, kFieldLines, index_ * kFieldLines,
              tiles);
  if (dim() == 0) return;

  const std::size_t line = layout_->vector_line(spec().column);
  float* vectors = reading.rows.data() + kCountColumns;
  with_width(dim(), [&](auto count) {
    for (std::size_t k = 0; k < size; ++k) {
      const float trust = trust_in_vector(counts[k]);
      for (std::size_t d = 0; d < count; ++d) vectors[k * row_width + d] *= trust;
    }
  });
  write_means(reading.keys, inputs.rows, vectors, row_width, dim(), line, tiles);
  reading.mask.resize(inputs.vector_dropout > 0 ? inputs.rows : 0);
  const auto threshold = static_cast<std::uint32_t>(inputs.vector_dropout * 0x1p32F);
  const float factors[] = {0, 1 / (1 - inputs.vector_dropout)};  // A branch would be mispredicted.
  for (std::uint32_t row = 0; row < reading.mask.size(); ++row) {
    reading.mask[row] = factors[column_bits(inputs.stream, row) < threshold ? 0 : 1];
  }
  for (std::size_t first = 0; first < reading.mask.size(); first += kTileRows) {
    const std::size_t rows = std::min(kTileRows, inputs.rows - first);
    for (std::size_t d = 0; d < dim(); ++d) {
      float* values = &tiles.at(line + d, first);
      for (std::size_t r = 0; r < rows; ++r) values[r] *= reading.mask[first + r];
    }
  }
}

void Field::add_vector_gradients(const Tiles& gradients, const FieldReading& reading,
                                 float* changes) const {
  const std::size_t line = layout_->tile().vector_gradient_line + spec().column * dim();
  const float per_row = 1 / static_cast<float>(recipe_->batch_size);
  const float* mask = reading.mask.empty() ? nullptr : reading.mask.data();
  with_width(dim(), [&](auto count) {
    reading.keys.for_each([&](std::size_t row, std::size_t place, float share) {
      const float factor = per_row * share * (mask != nullptr ? mask[row] : 1);
      const float* __restrict from = &gradients.at(line, row);
      float* __restrict to = changes + place * (kCountColumns + count) + kCountColumns;
      for (std::size_t d = 0; d < count; ++d) to[d] += factor * from[d * kTileRows];
    });
    for (std::size_t k = 0, size = reading.keys.distinct().size(); k < size; ++k) {
      const std::size_t at = k * (kCountColumns + count);
      const float trust = trust_in_vector(reading.rows[at + kCountHigh]);
      for (std::size_t d = 0; d < count; ++d) changes[at + kCountColumns + d] *= trust;
    }
  });
}

bool Field::add(std::span<const RowTerms> terms, const Tiles* gradients, double rate_factor,
                FieldReading& reading, FieldScratch& scratch) {
  const std::span<const std::uint32_t> repeats = reading.keys.repeats();
  const std::size_t columns = gradients != nullptr ? width() : std::size_t{kCountColumns};
  const std::size_t row_width = width();
  scratch.sums.assign(repeats.size(), {});
  RowTerms* sums = scratch.sums.data();
  reading.keys.for_each([&](std::size_t row, std::size_t place, float share) {
    const RowTerms term = terms[row];
    const RowTerms sum = sums[place];
    sums[place] = {sum.count + term.count, sum.sum + term.sum, sum.gradient + share * term.gradient,
                   sum.curvature + share * term.curvature};
  });

  // A weight takes a Newton step under a normal prior, whose variance the fields share. The rows of
  // a frequent key have an error in common, which all their fields correct at once; so its step is
  // damped by their number.
  const auto fields = static_cast<float>(layout_->fields().size());
  const float prior_precision = 2.5F * fields;
  constexpr float kMaxCurvature = 3e4;  // So that a weight can still follow a drift.
  // No schedule applies, since each epoch learns the weights anew.
  const auto rate = static_cast<float>(recipe_->weight_lr);
  scratch.changes.assign(repeats.size() * columns, 0);
  for (std::size_t k = 0; k < repeats.size(); ++k) {
    const float* row = reading.rows.data() + k * row_width;
    float* changes = scratch.changes.data() + k * columns;
    const RowTerms sum = sums[k];
    if (sum.count < 0 && (double{row[kCountHigh]} + row[kCountLow]) + sum.count < kMinCount) {
      for (std::size_t c = 0; c < kCountColumns; ++c) changes[c] = -row[c];
      continue;
    }
    change_pair(row + kCountHigh, sum.count, changes + kCountHigh);
    change_pair(row + kSumHigh, sum.sum, changes + kSumHigh);
    const auto others = static_cast<float>(repeats[k]);
    const float shared = sum.curvature * (1 + fields * others / (others + 1));
    changes[kKeyWeight] = -rate * sum.gradient / (prior_precision + row[kCurvature] + shared);
    changes[kCurvature] = std::min(sum.curvature, kMaxCurvature - row[kCurvature]);
  }
  if (gradients != nullptr && dim() > 0) {
    add_vector_gradients(*gradients, reading, scratch.changes.data());
    if (rate_factor != rate_factor_) optimizer_.set_rule(1, vector_rule(*recipe_, rate_factor));
    rate_factor_ = rate_factor;
  }
  // The step below is the last to read the changes, so they need no copy and no real owner.
  const std::shared_ptr<const void> borrowed(std::shared_ptr<void>(), this);
  try {
    backward(*reading.plan, {{scratch.changes.data(), repeats.size(), columns}, borrowed});
    reading.plan.reset();
    return optimizer_.step().empty();
  } catch (...) {
    optimizer_.zero_grad();
    throw;
  }
}

void Field::clear_vectors() {
  if (dim() > 0) features_[1].table.erase(features_[1].table.keys());
}

void Field::clear_counts() {
  constexpr std::size_t kChunk = 4096;
  Table& table = features_[0].table;
  const std::vector<Key> all = table.keys();
  const std::vector<float> zeros(std::min(kChunk, all.size()) * kCountColumns);
  for (std::size_t at = 0; at < all.size(); at += kChunk) {
    const std::span keys(all.data() + at, std::min(kChunk, all.size() - at));
    table.set(keys, {zeros.data(), keys.size(), kCountColumns});
  }
}

}  // namespace keyrow::learn
