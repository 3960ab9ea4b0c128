// DLRM, DCN and DeepFM on an export's tables, as python/keyrow/_torch/models defines them.
#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "cpu/kernels.h"
#include "learn/kernels.h"
#include "serve/architecture.h"
#include "serve/dense_layers.h"
#include "serve/id_rows.h"

namespace keyrow::serve {
namespace {

// What the three share: a vector of the numbers, if there are any, and one of each id column.
class ExportedNetwork : public Architecture {
 public:
  std::size_t row_floats() const override { return (ids_.size() + 1) * dim_ + top_inputs_; }

  void score(const Chunk& chunk, float* outputs, std::uint64_t* unknown) const final {
    thread_local std::vector<float> memory;
    const std::size_t rows = chunk.rows();
    const std::size_t width = (ids_.size() + 1) * dim_ + ids_.size() * id_weights_;
    const Inputs inputs = {room_in(memory, rows * width), rows, width};
    std::fill_n(inputs.data, rows * width, kEmptySum);
    write_ids(chunk, inputs, unknown);
    if (numbers_ > 0) write_numbers(chunk, inputs);
    std::fill_n(outputs, rows, 0.0F);
    const MatrixView<const float> deep = top_.apply(interact(inputs, outputs));
    for (std::size_t r = 0; r < rows; ++r) {
      const float output = deep.data[r * deep.stride] + outputs[r];
      outputs[r] = static_cast<float>(output * label_deviation_ + label_mean_);
    }
  }

 protected:
  // A row has a place for the numbers' vector, then the ids' vectors, and then the ids' weights.
  using Inputs = MatrixView<float>;

  // An id's row is `id_weights` weights, and then its vector.
  ExportedNetwork(const ModelParts& parts, std::size_t id_weights, std::size_t top_inputs)
      : numbers_(parts.numbers()),
        dim_(parts.dim()),
        id_weights_(id_weights),
        top_inputs_(top_inputs),
        ids_(parts.id_tables(id_weights + dim_)),
        bottom_(numbers_),
        top_(top_layers(parts, top_inputs)) {
    if (ids_.empty()) throw checkpoint::Malformed("it has no id column");
    if (numbers_ > 0) {
      bottom_.add_hidden(parts, "bottom");
      bottom_.check_outputs("bottom", dim_);
    }
    if (parts.objective() == Objective::kRegression) {
      const std::span<const double> scale = parts.tensor<double>("label_scale", {2});
      label_mean_ = scale[0];
      label_deviation_ = scale[1];
    }
  }

  static std::size_t vector_floats(const ModelParts& parts) {
    return (parts.id_columns() + (parts.numbers() > 0 ? 1 : 0)) * parts.dim();
  }

  // Returns the top MLP's inputs, and adds what bypasses that to `direct`.
  virtual MatrixView<const float> interact(Inputs inputs, float* direct) const = 0;

  // All vectors side by side.
  MatrixView<const float> vectors_in(Inputs inputs) const {
    const std::size_t skipped = numbers_ > 0 ? 0 : dim_;
    return {inputs.data + skipped, inputs.rows, (ids_.size() + 1) * dim_ - skipped, inputs.stride};
  }

  std::size_t numbers() const { return numbers_; }
  std::size_t id_columns() const { return ids_.size(); }
  std::size_t dim() const { return dim_; }

 private:
  void write_ids(const Chunk& chunk, Inputs inputs, std::uint64_t* unknown) const {
    thread_local IdRows rows;
    const MatrixView<float> vectors = {inputs.data + dim_, inputs.rows, ids_.size() * dim_,
                                       inputs.stride};
    const MatrixView<float> weights = {vectors.data + vectors.columns, inputs.rows,
                                       ids_.size() * id_weights_, inputs.stride};
    for (rows.start(ids_, chunk.ids); rows.next();) {
      const MatrixView<const float> values = rows.values();
      rows.add({values.data + id_weights_, values.rows, dim_, values.stride}, vectors);
      if (id_weights_ > 0)
        rows.add({values.data, values.rows, id_weights_, values.stride}, weights);
      for (const IdRows::Run& run : rows.runs()) {
        for (std::size_t id = run.begin; id < run.end; ++id) {
          unknown[run.column] += rows.found(id) ? 0 : 1;
        }
      }
    }
    rows.take_means(vectors);
    if (id_weights_ > 0) rows.take_means(weights);
  }

  void write_numbers(const Chunk& chunk, Inputs inputs) const {
    thread_local std::vector<float> memory;
    float* numbers = room_in(memory, inputs.rows * numbers_);
    for (std::size_t r = 0; r < inputs.rows; ++r) {
      const float* row = chunk.numbers.data + r * chunk.numbers.stride;
      std::transform(row, row + numbers_, numbers + r * numbers_,
                     [](float value) { return std::isnan(value) ? 0 : value; });
    }
    const MatrixView<const float> vectors = bottom_.apply({numbers, inputs.rows, numbers_});
    for (std::size_t r = 0; r < inputs.rows; ++r) {
      std::copy_n(vectors.data + r * vectors.stride, dim_, inputs.data + r * inputs.stride);
    }
  }

  std::size_t numbers_;
  std::size_t dim_;
  std::size_t id_weights_;
  std::size_t top_inputs_;
  std::vector<const ExportedTable*> ids_;
  Mlp bottom_;
  Mlp top_;
  double label_mean_ = 0;
  double label_deviation_ = 1;
};

class ExportedDlrm : public ExportedNetwork {
 public:
  explicit ExportedDlrm(const ModelParts& parts)
      : ExportedNetwork(parts, 0, parts.dim() + parts.id_columns() * (parts.id_columns() + 1) / 2) {
  }

 private:
  MatrixView<const float> interact(Inputs inputs, float* /*direct*/) const override {
    thread_local std::vector<float> memory;
    // Without numbers, the sum of the ids' vectors stands in for theirs.
    for (std::size_t r = 0; numbers() == 0 && r < inputs.rows; ++r) {
      float* sum = inputs.data + r * inputs.stride;
      for (std::size_t v = 1; v <= id_columns(); ++v) {
        for (std::size_t d = 0; d < dim(); ++d) sum[d] += sum[v * dim() + d];
      }
    }
    const Vectors<const float> vectors = {inputs.data,   inputs.stride, inputs.data + dim(),
                                          inputs.stride, inputs.rows,   id_columns() + 1,
                                          dim()};
    const std::size_t side = round_up(vectors.count, cpu::InteractionTask::kTile);
    const std::size_t width = vectors.result_width();
    const std::size_t scratch = side * (side + dim());
    float* square = room_in(memory, scratch + inputs.rows * width);
    std::fill_n(square, scratch, 0.0F);
    cpu::kernels().interact(
        {vectors, 0, inputs.rows, side, square, square + side * side, square + scratch, width});
    return {square + scratch, inputs.rows, width};
  }
};

class ExportedDcn : public ExportedNetwork {
 public:
  explicit ExportedDcn(const ModelParts& parts) : ExportedNetwork(parts, 0, vector_floats(parts)) {
    for (std::size_t l = 0, count = parts.count("cross", 1); l < count; ++l) {
      const std::string name = "cross." + std::to_string(l);
      Mlp& layer = cross_.emplace_back(vector_floats(parts));
      if (parts.has_tensor(name + ".down.weight")) {
        layer.add(parts, name + ".down", Activation::kNone);
      }
      layer.add(parts, name, Activation::kNone);
      layer.check_outputs(name, vector_floats(parts));
    }
  }

 private:
  MatrixView<const float> interact(Inputs inputs, float* /*direct*/) const override {
    thread_local std::vector<float> memory;
    const MatrixView<const float> first = vectors_in(inputs);
    const std::size_t width = first.columns;
    float* results = room_in(memory, inputs.rows * width);
    MatrixView<const float> crossed = first;
    for (const Mlp& layer : cross_) {
      const MatrixView<const float> factors = layer.apply(crossed);
      for (std::size_t r = 0; r < inputs.rows; ++r) {
        for (std::size_t i = 0; i < width; ++i) {
          results[r * width + i] =
              first.data[r * first.stride + i] * factors.data[r * factors.stride + i] +
              crossed.data[r * crossed.stride + i];
        }
      }
      crossed = {results, inputs.rows, width};
    }
    return crossed;
  }

  std::vector<Mlp> cross_;
};

class ExportedDeepFm : public ExportedNetwork {
 public:
  explicit ExportedDeepFm(const ModelParts& parts)
      : ExportedNetwork(parts, 1, vector_floats(parts)) {}

 private:
  MatrixView<const float> interact(Inputs inputs, float* direct) const override {
    const MatrixView<const float> vectors = vectors_in(inputs);
    for (std::size_t r = 0; r < inputs.rows; ++r) {
      const float* weights = vectors.data + r * vectors.stride + vectors.columns;
      for (std::size_t column = 0; column < id_columns(); ++column) direct[r] += weights[column];
    }
    learn::kernels().add_pair_products(
        {vectors.data, vectors.stride, inputs.rows, vectors.columns / dim(), dim(), direct});
    return vectors;
  }
};

}  // namespace

std::unique_ptr<const Architecture> network_of(const ModelParts& parts) {
  if (parts.kind() == "dlrm") return std::make_unique<ExportedDlrm>(parts);
  if (parts.kind() == "dcn") return std::make_unique<ExportedDcn>(parts);
  if (parts.kind() == "deepfm") return std::make_unique<ExportedDeepFm>(parts);
  throw checkpoint::Malformed("its kind is unknown to this release of Keyrow");
}

}  // namespace keyrow::serve
