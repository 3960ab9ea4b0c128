// Compiled once per instruction set, in the namespace of the engine's kernels for it.
#include "learn/kernels.h"

#include "learn/kernels/product.h"
#include "learn/kernels/scoring.h"

namespace keyrow::cpu::KEYROW_ISA {
namespace {

using learn::kTileRows;
using learn::Layer;
using learn::TileLayout;
using learn::TileTask;
using Wide = Lanes<kLanes>;
using Floats = Wide::F;

KEYROW_INLINE Floats clamped(Floats x, Floats low, Floats high) {
  return x < low ? low : x > high ? high : x;
}

KEYROW_INLINE Floats clamped(Floats x, float limit) {
  return clamped(x, math::splat<Floats>(-limit), math::splat<Floats>(limit));
}

KEYROW_INLINE Floats ln(Floats x) { return math::logarithm<Wide>(x); }

// e to the power of -|x|. libm's differs between platforms.
KEYROW_INLINE Floats exp_of_negative(Floats x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves a whole number in the low bits.
  x = clamped(x > 0.0F ? -x : x, 80);
  const Floats shifted = x * 1.44269504F + kRounder;
  const Floats whole = shifted - kRounder;
  const Floats rest = (x - whole * 0.693359375F) + whole * 2.12194440e-4F;
  return math::polynomial(rest, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F) *
         Wide::from_bits((Wide::bits(shifted) + 127U) << 23);
}

// How far a key's mean label lies from that of all rows, had it so many more `rows` with that mean:
// in logits or in standard deviations. It is just 0 for a key that has no rows.
KEYROW_INLINE Floats smoothed_rate(learn::Prior prior, Floats count, Floats sum, float rows) {
  if (!prior.binary) return clamped((sum - count * prior.mean) / ((count + rows) * prior.scale), 8);
  const Floats ones = clamped(sum, Floats{}, count);
  return ln((1.0F + ones * (1 / (rows * prior.mean))) /
            (1.0F + (count - ones) * (1 / (rows * (1 - prior.mean)))));
}

void count_features(const learn::CountTask& shared) {
  const learn::CountTask task = shared;
  for (std::size_t i = 0; i < task.size; i += kLanes) {
    const auto count = load<Floats>(task.counts + i);
    const auto sum = load<Floats>(task.sums + i);
    float lines[learn::kFieldLines][kLanes];
    store(lines[0], 0.25F * ln(count + 1.0F));
    store(lines[1], smoothed_rate(task.prior, count, sum, 2));
    store(lines[2], smoothed_rate(task.prior, count, sum, 20));
    store(lines[learn::kWeightLine], load<Floats>(task.weights + i));
    float* features = task.features + i * learn::kFieldLines;
    for (int lane = 0; lane < kLanes; ++lane) {
      for (const float* line : lines) *features++ = line[lane];
    }
  }
}

// kLanes examples of a tile.
struct Lines {
  KEYROW_INLINE Floats operator[](std::size_t line) const {
    return load<Floats>(first + line * kTileRows);
  }
  KEYROW_INLINE void set(std::size_t line, Floats values) const {
    store(first + line * kTileRows, values);
  }

  float* first;
};

// The part of the output that bypasses the MLP: the keys' weights, and the products of all pairs
// of vectors.
KEYROW_INLINE Floats direct_terms(const TileLayout& layout, Lines lines) {
  const learn::InputShape& shape = layout.inputs;
  Floats total = {};
  for (std::size_t f = 0; f < shape.fields; ++f) {
    total += lines[f * learn::kFieldLines + learn::kWeightLine];
  }
  for (std::size_t d = 0; d < shape.dim; ++d) {
    Floats sum = {};
    Floats products = {};
    for (std::size_t v = 0; v < shape.vectors; ++v) {
      const Floats value = lines[layout.first_vector_line + v * shape.dim + d];
      products += sum * value;
      sum += value;
    }
    lines.set(layout.vector_sum_line + d, sum);
    total += products;
  }
  return total;
}

KEYROW_INLINE void drop_inputs(const TileTask& task) {
  const auto threshold = static_cast<std::uint32_t>(task.dropout * 0x1p32F);
  const float gain = 1 / (1 - task.dropout);
  const std::uint64_t stream = task.stream;
  float* tile = task.tile;
  for (std::size_t i = 0, end = task.layout->inputs.fields * learn::kFieldLines * kTileRows;
       i < end; i += kLanes) {
    const Wide::U bits = column_bits(stream, Wide::columns_from(i));
    store(tile + i, bits < threshold ? Floats{} : load<Floats>(tile + i) * gain);
  }
}

void forward(const TileTask& task) {
  const TileLayout layout = *task.layout;
  for (std::size_t r = 0; r < kTileRows; r += kLanes) {
    const Lines lines = {task.tile + r};
    lines.set(layout.prediction_line, direct_terms(layout, lines));
  }
  if (task.dropout > 0) drop_inputs(task);
  for (std::size_t l = 0; l < layout.layer_count; ++l) {
    const Layer layer = layout.layers[l];
    float* outputs = task.tile + layer.output_line * kTileRows;
    multiply({.a = task.weights + layer.first_weight,
              .a_stride = 1,
              .a_step = layer.outputs,
              .b = task.tile + layer.input_line * kTileRows,
              .b_stride = kTileRows,
              .c = outputs,
              .c_stride = kTileRows,
              .m = layer.outputs,
              .n = kTileRows,
              .k = layer.inputs});
    if (l + 1 == layout.layer_count) break;
    for (std::size_t i = 0; i < layer.outputs * kTileRows; i += kLanes) {
      const auto value = load<Floats>(outputs + i);
      store(outputs + i, value < 0.0F ? Floats{} : value);
    }
  }
  const std::size_t output_line = layout.layers[layout.layer_count - 1].output_line;
  const learn::Prior prior = task.prior;
  for (std::size_t r = 0; r < kTileRows; r += kLanes) {
    const Lines lines = {task.tile + r};
    const Floats output = lines[output_line] + lines[layout.prediction_line];
    if (prior.binary) {
      const Floats logit = output + prior.offset;
      const Floats odds = exp_of_negative(logit);
      lines.set(output_line, logit);
      lines.set(layout.prediction_line,
                (logit < 0.0F ? odds : math::splat<Floats>(1.0F)) / (1.0F + odds));
    } else {
      lines.set(layout.prediction_line, prior.offset + prior.scale * output);
    }
  }
}

KEYROW_INLINE void differentiate_loss(const TileLayout& layout, learn::Prior prior, Lines lines) {
  // In standard deviations. One wild label must not wreck what has been learned.
  constexpr float kMaxError = 100;
  const Layer& last = layout.layers[layout.layer_count - 1];
  const Floats weight = lines[layout.row_weight_line];
  const Floats label = lines[layout.label_line];
  const Floats prediction = lines[layout.prediction_line];
  const Floats error = prediction - label;
  if (prior.binary) {
    const Floats logit = lines[last.output_line];
    const Floats softplus = (logit > 0.0F ? logit : Floats{}) + ln(1.0F + exp_of_negative(logit));
    lines.set(layout.loss_line, softplus - label * logit);
    lines.set(last.gradient_line, weight * error);
    lines.set(layout.curvature_line, weight * prediction * (1.0F - prediction));
  } else {
    lines.set(layout.loss_line, error * error);
    lines.set(last.gradient_line, weight * clamped(error / prior.scale, kMaxError));
    lines.set(layout.curvature_line, weight);
  }
}

void backward(const TileTask& task) {
  const TileLayout layout = *task.layout;
  const learn::InputShape shape = layout.inputs;
  float* tile = task.tile;
  for (std::size_t r = 0; r < kTileRows; r += kLanes) {
    differentiate_loss(layout, task.prior, {tile + r});
  }
  for (std::size_t l = layout.layer_count; l-- > 0;) {
    const Layer layer = layout.layers[l];
    const float* gradients = tile + layer.gradient_line * kTileRows;
    float* transposed = tile + layer.transposed_line * kTileRows;
    for (std::size_t r = 0; r < kTileRows; ++r) {
      for (std::size_t j = 0; j < layer.outputs; ++j) {
        transposed[r * layer.outputs + j] = gradients[j * kTileRows + r];
      }
    }
    // Of the first layer's inputs, only the vectors learn through it.
    const std::size_t first = l > 0 ? 0 : layout.first_vector_line;
    const std::size_t count = layer.inputs - 1 - first;
    float* below =
        tile +
        (l > 0 ? layout.layers[l - 1].gradient_line : layout.vector_gradient_line) * kTileRows;
    multiply({.a = task.weights + layer.first_weight + first * layer.outputs,
              .a_stride = layer.outputs,
              .a_step = 1,
              .b = gradients,
              .b_stride = kTileRows,
              .c = below,
              .c_stride = kTileRows,
              .m = count,
              .n = kTileRows,
              .k = layer.outputs});
    const float* activations = tile + layer.input_line * kTileRows;
    for (std::size_t i = 0; l > 0 && i < count * kTileRows; i += kLanes) {
      store(below + i, load<Floats>(activations + i) > 0.0F ? load<Floats>(below + i) : Floats{});
    }
  }
  const std::size_t output_gradient = layout.layers[layout.layer_count - 1].gradient_line;
  for (std::size_t v = 0, i = 0; v < shape.vectors; ++v) {
    for (std::size_t d = 0; d < shape.dim; ++d, ++i) {
      for (std::size_t r = 0; r < kTileRows; r += kLanes) {
        const Lines lines = {tile + r};
        const Floats others =
            lines[layout.vector_sum_line + d] - lines[layout.first_vector_line + i];
        const std::size_t line = layout.vector_gradient_line + i;
        lines.set(line, lines[line] + lines[output_gradient] * others);
      }
    }
  }
}

bool update_layer(const learn::LayerUpdateTask& shared) {
  const learn::LayerUpdateTask task = shared;
  const Layer layer = *task.layer;
  const std::size_t first = layer.first_weight + task.first_input * layer.outputs;
  const float* tile = task.tiles;
  for (std::size_t row = 0; row < task.rows; row += kTileRows, tile += task.tile_floats) {
    multiply({.a = tile + (layer.input_line + task.first_input) * kTileRows,
              .a_stride = kTileRows,
              .a_step = 1,
              .b = tile + layer.transposed_line * kTileRows,
              .b_stride = layer.outputs,
              .c = task.gradients + first,
              .c_stride = layer.outputs,
              .m = task.inputs,
              .n = layer.outputs,
              .k = lesser(kTileRows, task.rows - row),
              .adds = row > 0});
  }
  FiniteTest test;
  for_columns(task.inputs * layer.outputs, [&]<class L>(L, std::size_t i) KEYROW_INLINE_LAMBDA {
    using F = typename L::F;
    // The moments of an idle unit would decay into subnormal numbers, which are slow.
    const auto flushed = [](F x) KEYROW_INLINE_LAMBDA {
      return (L::bits(x) & 0x7fffffffU) < (27U << 23) ? F{} : x;
    };
    const std::size_t at = first + i;
    const F gradient = load<F>(task.gradients + at) * task.gradient_scale;
    const F old = load<F>(task.weights + at);
    const F average = load<F>(task.averages + at);
    const F before[] = {load<F>(task.first_moments + at), load<F>(task.second_moments + at)};
    F moments[] = {before[0], before[1]};
    const F weight =
        task.coefficients.kind == math::RuleKind::kAdam
            ? math::AdamRule<false>::apply<L>(task.coefficients, old, gradient, moments)
            : math::SgdRule::apply<L>(task.coefficients, old, gradient, moments);
    const F averaged = average + task.average_gain * (weight - average);
    const F zero = math::zero_if_finite(averaged) * moments[1];
    test.add<L>(zero);
    store(task.weights + at, zero == 0.0F ? weight : old);
    store(task.averages + at, zero == 0.0F ? averaged : average);
    store(task.first_moments + at, zero == 0.0F ? flushed(moments[0]) : before[0]);
    store(task.second_moments + at, zero == 0.0F ? flushed(moments[1]) : before[1]);
  });
  return test.passed();
}

}  // namespace

extern const learn::Kernels kLearnKernels;
constinit const learn::Kernels kLearnKernels = {.multiply = multiply,
                                                .count_features = count_features,
                                                .forward = forward,
                                                .backward = backward,
                                                .update_layer = update_layer,
                                                .apply_panels = apply_panels,
                                                .add_pair_products = add_pair_products};

}  // namespace keyrow::cpu::KEYROW_ISA
