#include "serve/dense_layers.h"

#include <algorithm>
#include <array>

#include "base/parallel.h"
#include "learn/kernels.h"
#include "serve/architecture.h"

namespace keyrow::serve {

DenseLayer::DenseLayer(const ModelParts& parts, const std::string& name, std::size_t inputs,
                       Activation activation)
    : inputs_(inputs), outputs_(parts.extent(name + ".weight", 0)), activation_(activation) {
  constexpr std::size_t kPanel = learn::kMaxLanes;
  const std::span<const float> weights = parts.tensor<float>(name + ".weight", {outputs_, inputs});
  const std::span<const float> biases = parts.tensor<float>(name + ".bias", {outputs_});
  const std::size_t floats = round_up(outputs_, kPanel) * (inputs + 1);
  panels_ = Buffer<float>(floats);
  std::fill_n(panels_.data(), floats, 0.0F);
  for (std::size_t output = 0; output < outputs_; ++output) {
    float* column = &panels_[output / kPanel * (inputs + 1) * kPanel + output % kPanel];
    for (std::size_t i = 0; i < inputs; ++i) column[i * kPanel] = weights[output * inputs + i];
    column[inputs * kPanel] = biases[output];
  }
}

MatrixView<const float> DenseLayer::apply(MatrixView<const float> rows,
                                          std::vector<float>& memory) const {
  const std::size_t stride = round_up(outputs_, learn::kMaxLanes);
  float* results = room_in(memory, rows.rows * stride);
  learn::kernels().apply_panels({.panels = panels_.data(),
                                 .inputs = inputs_,
                                 .outputs = outputs_,
                                 .relu = activation_ == Activation::kRelu,
                                 .rows = rows.rows,
                                 .from = rows.data,
                                 .from_stride = rows.stride,
                                 .to = results,
                                 .to_stride = stride});
  return {results, rows.rows, outputs_, stride};
}

void Mlp::add(const ModelParts& parts, const std::string& name, Activation activation) {
  outputs_ = layers_.emplace_back(parts, name, outputs_, activation).outputs();
}

void Mlp::add_hidden(const ModelParts& parts, const char* name) {
  for (std::size_t layer = 0, count = parts.count(name, 0); layer < count; ++layer) {
    add(parts, std::string(name) + "." + std::to_string(layer), Activation::kRelu);
  }
}

void Mlp::check_outputs(const std::string& name, std::size_t outputs) const {
  if (outputs_ == outputs) return;
  throw checkpoint::Malformed("'" + name + "' has " + std::to_string(outputs_) +
                              " outputs, and must have " + std::to_string(outputs));
}

MatrixView<const float> Mlp::apply(MatrixView<const float> rows) const {
  thread_local std::array<std::vector<float>, 2> memory;
  for (std::size_t l = 0; l < layers_.size(); ++l) rows = layers_[l].apply(rows, memory[l % 2]);
  return rows;
}

Mlp top_layers(const ModelParts& parts, std::size_t inputs) {
  Mlp top(inputs);
  top.add_hidden(parts, "top");
  top.add(parts, "output", Activation::kNone);
  top.check_outputs("output", 1);
  return top;
}

}  // namespace keyrow::serve
