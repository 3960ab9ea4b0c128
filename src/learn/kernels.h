// The inner loops of the native models. As in cpu/kernels.h, they are built once per instruction
// set, run on one thread and allocate nothing.
//
// Training works on tiles. A tile holds kTileRows examples as lines of that many floats, one line
// for each input, activation or gradient. A lane is thus an example, no sum runs across lanes, and
// every instruction set gives the same bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "math/update.h"

namespace keyrow::learn {

constexpr std::size_t kTileRows = 64;
constexpr std::size_t kMaxLanes = 16;

// The lines of one field: the log of the count, two label rates, and the key's own weight.
constexpr std::size_t kFieldLines = 4;
constexpr std::size_t kWeightLine = 3;

// Inputs start at line 0: those of the fields, then the numbers, then the vectors.
struct InputShape {
  std::size_t fields;
  std::size_t numbers;
  std::size_t vectors;
  std::size_t dim;
};

struct Layer {
  std::size_t inputs;  // With a last line of ones, whose weights are the bias.
  std::size_t outputs;
  std::size_t first_weight;  // They lie as `inputs` rows of `outputs`.
  std::size_t input_line;
  std::size_t output_line;
  std::size_t gradient_line;    // Of its outputs.
  std::size_t transposed_line;  // The same, as kTileRows rows of `outputs`.
};

struct TileLayout {
  InputShape inputs;
  const Layer* layers;  // The last has one output.
  std::size_t layer_count;
  std::size_t first_vector_line;
  std::size_t vector_sum_line;       // `dim` lines.
  std::size_t vector_gradient_line;  // As many as the vectors have.
  std::size_t prediction_line;
  std::size_t label_line;
  std::size_t row_weight_line;
  std::size_t loss_line;
  std::size_t curvature_line;  // The second derivative of the loss. Weighted, as gradients are.
  std::size_t lines;
};

// How the labels seen so far are spread. A logit is the model's output plus `offset`; a regression
// predicts `offset` plus `scale` times it.
struct Prior {
  bool binary;
  float mean;  // Of what the counts add up.
  float offset;
  float scale;
};

// The lists have room for whole vectors of kMaxLanes.
struct CountTask {
  Prior prior;
  const float* counts;
  const float* sums;
  const float* weights;
  std::size_t size;
  float* features;  // kFieldLines for each key.
};

struct TileTask {
  const TileLayout* layout;
  const float* weights;
  float* tile;
  Prior prior;
  float dropout;
  std::uint64_t stream;
};

// Some rows of a layer's weights, and what belongs to them.
struct LayerUpdateTask {
  const Layer* layer;
  std::size_t first_input;
  std::size_t inputs;
  const float* tiles;
  std::size_t tile_floats;
  std::size_t rows;
  float gradient_scale;
  math::Coefficients coefficients;  // Of Adam or SGD.
  float average_gain;
  float* gradients;  // These five as for the whole MLP.
  float* weights;
  float* first_moments;
  float* second_moments;
  float* averages;
};

// A trained layer's weights lie in panels of kMaxLanes outputs. A panel has a row for each input,
// and then one of biases. Lanes are outputs here, so a single example wastes none, and each sum has
// the order and the bits that it has in a tile.
struct PanelTask {
  const float* panels;
  std::size_t inputs;
  std::size_t outputs;
  bool relu;
  std::size_t rows;
  const float* from;
  std::size_t from_stride;
  float* to;
  std::size_t to_stride;  // With room for whole panels.
};

// Each example has `count` vectors side by side.
struct PairProductTask {
  const float* vectors;
  std::size_t stride;
  std::size_t rows;
  std::size_t count;
  std::size_t dim;
  float* totals;  // One for each example.
};

// c[m][n] is the sum over k of a[m * a_stride + k * a_step] * b[k][n].
struct Product {
  const float* a;
  std::size_t a_stride;
  std::size_t a_step;
  const float* b;
  std::size_t b_stride;
  float* c;
  std::size_t c_stride;
  std::size_t m;
  std::size_t n;
  std::size_t k;
  bool adds = false;  // To what `c` holds.
};

struct Kernels {
  void (*multiply)(const Product& product);
  void (*count_features)(const CountTask& task);
  // From the inputs to the prediction.
  void (*forward)(const TileTask& task);
  // From the labels and row weights to the loss and the gradients of all lines.
  void (*backward)(const TileTask& task);
  // Leaves a weight alone unless it would stay finite, and returns whether all did.
  bool (*update_layer)(const LayerUpdateTask& task);
  void (*apply_panels)(const PanelTask& task);
  // Adds the dot products of all pairs of an example's vectors to its total.
  void (*add_pair_products)(const PairProductTask& task);
};

// Those of the instruction set in use.
const Kernels& kernels();

}  // namespace keyrow::learn
