// Countnet on an export's tables. It gives the bits of CountNet::predict's logits, from the same
// features, but on rows that lie one after another, so that a single one costs no whole tile.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "learn/number_scale.h"
#include "learn/pair_keys.h"
#include "learn/state.h"
#include "learn/vectors.h"
#include "serve/architecture.h"
#include "serve/dense_layers.h"
#include "serve/id_rows.h"

namespace keyrow::serve {
namespace {

using learn::kFieldLines;

// A key's count, the sum of its labels and its weight. In an id's row, its vector follows.
constexpr std::size_t kExportedCounts = 3;

// Turns the counts at the start of each row into the MLP's inputs.
class CountFeatures {
 public:
  MatrixView<const float> of(const learn::Prior& prior, MatrixView<const float> rows) {
    static_assert(IdRows::kMaxPiece % learn::kMaxLanes == 0);
    for (std::size_t k = 0; k < rows.rows; ++k) {
      for (std::size_t c = 0; c < kExportedCounts; ++c) {
        columns_[c][k] = rows.data[k * rows.stride + c];
      }
    }
    learn::kernels().count_features({prior, columns_[0].data(), columns_[1].data(),
                                     columns_[2].data(), rows.rows, features_.data()});
    return {features_.data(), rows.rows, kFieldLines};
  }

  // Of the rows that of() has last been given.
  const float* counts() const { return columns_[0].data(); }

 private:
  std::array<std::array<float, IdRows::kMaxPiece>, kExportedCounts> columns_ = {};
  std::array<float, IdRows::kMaxPiece* kFieldLines> features_ = {};
};

struct CountNetMemory {
  std::vector<float> inputs;
  IdRows rows;
  CountFeatures features;
  std::array<float, IdRows::kMaxPiece> trust = {};
  std::vector<Key> buckets;
  std::vector<std::uint64_t> cell_hashes;
  std::vector<Key> pair_keys;
  std::vector<IdCells> pair_cells;
};

learn::Prior exported_prior(const ModelParts& parts) {
  const std::span<const double> sums = parts.tensor<double>("labels", {4});
  const learn::LabelStatistics labels = {
      .center = sums[0], .count = sums[1], .sum = sums[2], .squares = sums[3]};
  if (labels.count <= 0) throw checkpoint::Malformed("it has seen no labels");
  return labels.prior(parts.objective());
}

class ExportedCountNet : public Architecture {
 public:
  explicit ExportedCountNet(const ModelParts& parts)
      : prior_(exported_prior(parts)),
        numbers_(parts.numbers()),
        dim_(parts.dim()),
        ids_(parts.id_tables(kExportedCounts + dim_)),
        fields_(ids_.size() + numbers_ + parts.description()["pairs"].items().size()),
        width_(fields_ * kFieldLines + numbers_ + ids_.size() * dim_),
        top_(top_layers(parts, width_)) {
    take_pairs(parts);
    take_numbers(parts);
  }

  std::size_t row_floats() const override { return width_; }

  void score(const Chunk& chunk, float* outputs, std::uint64_t* unknown) const override {
    thread_local const auto memory = std::make_unique<CountNetMemory>();
    const std::size_t rows = chunk.rows();
    float* inputs = room_in(memory->inputs, rows * width_);
    std::fill_n(inputs, rows * width_, kEmptySum);
    float* vectors = inputs + fields_ * kFieldLines + numbers_;
    write_ids(chunk, {inputs, rows, ids_.size() * kFieldLines, width_},
              {vectors, rows, ids_.size() * dim_, width_}, unknown, *memory);
    if (numbers_ > 0) write_numbers(chunk, inputs, *memory);
    if (!pairs_.empty()) write_pairs(chunk, inputs, *memory);

    std::fill_n(outputs, rows, 0.0F);
    for (std::size_t field = 0; field < fields_; ++field) {
      const float* weights = inputs + field * kFieldLines + learn::kWeightLine;
      for (std::size_t r = 0; r < rows; ++r) outputs[r] += weights[r * width_];
    }
    learn::kernels().add_pair_products({vectors, width_, rows, ids_.size(), dim_, outputs});
    const MatrixView<const float> deep = top_.apply({inputs, rows, width_});
    for (std::size_t r = 0; r < rows; ++r) {
      outputs[r] = prior_.offset + prior_.scale * (deep.data[r * deep.stride] + outputs[r]);
    }
  }

 private:
  void take_pairs(const ModelParts& parts) {
    for (const checkpoint::Json& pair : parts.description()["pairs"].items()) {
      const auto first = pair["first"].number<std::uint64_t>();
      const auto second = pair["second"].number<std::uint64_t>();
      if (std::max(first, second) >= ids_.size()) {
        throw checkpoint::Malformed("a pair has a column that the model lacks");
      }
      pair_columns_.emplace_back(first, second);
      pairs_.push_back(parts.table(pair["table"], kExportedCounts));
    }
  }

  // There are few buckets, so their features are worked out once.
  void take_numbers(const ModelParts& parts) {
    slots_ = parts.extent("scales", 1);
    if (!std::has_single_bit(slots_ - 1)) {
      throw checkpoint::Malformed("a row of 'scales' must be one longer than a power of two");
    }
    const std::span<const float> scales = parts.tensor<float>("scales", {numbers_, slots_});
    scales_.assign(scales.begin(), scales.end());
    const std::span<const float> counts =
        parts.tensor<float>("buckets", {numbers_, slots_, kExportedCounts});
    const auto features = std::make_unique<CountFeatures>();
    for (std::size_t first = 0; first < scales.size(); first += IdRows::kMaxPiece) {
      const std::size_t size = std::min(IdRows::kMaxPiece, scales.size() - first);
      const float* made =
          features->of(prior_, {&counts[first * kExportedCounts], size, kExportedCounts}).data;
      bucket_features_.insert(bucket_features_.end(), made, made + size * kFieldLines);
    }
  }

  void write_ids(const Chunk& chunk, MatrixView<float> features, MatrixView<float> vectors,
                 std::uint64_t* unknown, CountNetMemory& memory) const {
    IdRows& rows = memory.rows;
    for (rows.start(ids_, chunk.ids); rows.next();) {
      const MatrixView<const float> values = rows.values();
      rows.add(memory.features.of(prior_, values), features);
      const float* counts = memory.features.counts();
      std::transform(counts, counts + values.rows, memory.trust.begin(), learn::trust_in_vector);
      rows.add({values.data + kExportedCounts, values.rows, dim_, values.stride}, vectors,
               memory.trust.data());
      for (const IdRows::Run& run : rows.runs()) {
        unknown[run.column] += std::count(counts + run.begin, counts + run.end, 0.0F);
      }
    }
    rows.take_means(features);
    rows.take_means(vectors);
  }

  void write_numbers(const Chunk& chunk, float* inputs, CountNetMemory& memory) const {
    const MatrixView<const float> scales = {scales_.data(), numbers_, slots_};
    Key* buckets = room_in(memory.buckets, numbers_);
    for (std::size_t r = 0; r < chunk.rows(); ++r, inputs += width_) {
      const float* values = chunk.numbers.data + r * chunk.numbers.stride;
      float* __restrict features = inputs + ids_.size() * kFieldLines;
      float* __restrict standardized = inputs + fields_ * kFieldLines;
      learn::NumberScale::find_row_buckets(scales, values, buckets);
      for (std::size_t column = 0; column < scales.rows; ++column) {
        const std::size_t first = column * scales.stride;
        const std::size_t slot = first + static_cast<std::size_t>(buckets[column] + 1);
        std::copy_n(&bucket_features_[slot * kFieldLines], kFieldLines,
                    features + column * kFieldLines);
        const learn::NumberScale scale({scales.data + first, scales.columns});
        standardized[column] = scale.standardized(values[column]);
      }
    }
  }

  void write_pairs(const Chunk& chunk, float* inputs, CountNetMemory& memory) const {
    const std::size_t samples = chunk.rows();
    std::uint64_t* hashes = room_in(memory.cell_hashes, ids_.size() * samples);
    for (std::size_t column = 0; column < ids_.size(); ++column) {
      const IdCells& cells = chunk.ids[column];
      for (std::size_t r = 0, start = 0; r < samples; ++r) {
        const std::size_t length = cells.lengths != nullptr ? cells.lengths[r] : 1;
        hashes[column * samples + r] = learn::hash_of_cell(cells.keys.subspan(start, length));
        start += length;
      }
    }
    Key* keys = room_in(memory.pair_keys, pairs_.size() * samples);
    memory.pair_cells.clear();
    for (const auto& [first, second] : pair_columns_) {
      for (std::size_t r = 0; r < samples; ++r) {
        keys[r] = learn::key_of_pair(hashes[first * samples + r], hashes[second * samples + r]);
      }
      memory.pair_cells.push_back({{keys, samples}, nullptr});
      keys += samples;
    }
    const MatrixView<float> features = {inputs + (ids_.size() + numbers_) * kFieldLines, samples,
                                        pairs_.size() * kFieldLines, width_};
    IdRows& rows = memory.rows;
    for (rows.start(pairs_, memory.pair_cells); rows.next();) {
      rows.add(memory.features.of(prior_, rows.values()), features);
    }
  }

  learn::Prior prior_;
  std::size_t numbers_;
  std::size_t dim_;
  std::vector<const ExportedTable*> ids_;
  // The MLP's inputs are the features of each id column, number and pair; the numbers; the vectors.
  std::size_t fields_;
  std::size_t width_;
  Mlp top_;
  std::vector<const ExportedTable*> pairs_;
  std::vector<std::pair<std::size_t, std::size_t>> pair_columns_;
  std::size_t slots_ = 0;  // Of a number: its buckets, after one for a missing value.
  std::vector<float> scales_;
  std::vector<float> bucket_features_;
};

}  // namespace

std::unique_ptr<const Architecture> countnet_of(const ModelParts& parts) {
  return std::make_unique<ExportedCountNet>(parts);
}

}  // namespace keyrow::serve
