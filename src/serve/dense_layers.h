// The trained layers of an export, laid out anew for the kernels.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "serve/model_parts.h"

namespace keyrow::serve {

enum class Activation : bool { kNone, kRelu };

class DenseLayer {
 public:
  // From the tensors `name`.weight, of [outputs, inputs], and `name`.bias.
  DenseLayer(const ModelParts& parts, const std::string& name, std::size_t inputs,
             Activation activation);

  std::size_t outputs() const { return outputs_; }

  // The result lies in `memory`, which must not hold `rows`.
  MatrixView<const float> apply(MatrixView<const float> rows, std::vector<float>& memory) const;

 private:
  std::size_t inputs_;
  std::size_t outputs_;
  Activation activation_;
  Buffer<float> panels_;
};

// Layers that follow each other.
class Mlp {
 public:
  explicit Mlp(std::size_t inputs) : outputs_(inputs) {}

  void add(const ModelParts& parts, const std::string& name, Activation activation);
  // Adds `name`.0, `name`.1 and so on, with ReLUs. The description's member `name` says how many.
  void add_hidden(const ModelParts& parts, const char* name);
  void check_outputs(const std::string& name, std::size_t outputs) const;

  // The result holds until this thread next applies an Mlp, and cannot be the input of one.
  MatrixView<const float> apply(MatrixView<const float> rows) const;

 private:
  std::size_t outputs_;
  std::vector<DenseLayer> layers_;
};

// The layers "top" and then "output", which gives one value for each row.
Mlp top_layers(const ModelParts& parts, std::size_t inputs);

}  // namespace keyrow::serve
