#include "keyrow/data/random_batches.h"

#include <algorithm>
#include <utility>

#include "base/shapes.h"
#include "data/planted.h"

namespace keyrow::data {
namespace {

std::uint64_t below(std::uint64_t bound, std::uint64_t bits) {
  return __uint128_t{bits} * bound >> 64;
}

}  // namespace

std::vector<Key> random_batch(const RandomShape& shape, std::uint64_t rank, std::uint64_t number,
                              MatrixView<std::int32_t> lengths, MatrixView<float> dense,
                              std::span<float> labels) {
  const std::size_t samples = labels.size();
  const std::size_t features = shape.features.size();
  check_shape("generate", "the lengths", lengths, features, samples);
  check_shape("generate", "the numbers", dense, samples, dense.columns);
  const std::uint64_t model = derive(shape.seed, 0);
  Draws draw(derive(derive(derive(shape.seed, 2), rank), number));
  // The odds spread about as widely, whatever the number of features.
  const double spread = 1 / std::sqrt(static_cast<double>(features + dense.columns));
  std::vector<double> odds(samples);
  std::vector<double> factors(samples);
  std::vector<Key> keys;
  keys.reserve(features * samples);
  for (std::size_t f = 0; f < features; ++f) {
    const auto [bound, shortest, longest] = shape.features[f];
    const PowerLaw law(static_cast<double>(bound), shape.skew);
    const std::uint64_t column = derive(model, f);
    for (std::size_t s = 0; s < samples; ++s) {
      const std::uint64_t length =
          shortest + (longest > shortest ? below(longest - shortest + 1, draw.bits()) : 0);
      lengths.data[f * lengths.stride + s] = static_cast<std::int32_t>(length);
      const double previous = std::exchange(factors[s], 0);
      const double each = 1 / std::sqrt(static_cast<double>(std::max<std::uint64_t>(length, 1)));
      for (std::uint64_t i = 0; i < length; ++i) {
        const bool uniform = shape.skew == 0;
        const std::uint64_t id = uniform
                                     ? below(bound, draw.bits())
                                     : std::clamp<std::uint64_t>(
                                           static_cast<std::uint64_t>(law.rank(draw())), 1, bound) -
                                           1;
        keys.push_back(static_cast<Key>(id));
        const IdEffect effect(column, id,
                              each * (uniform ? 1 : strength_of_rank(static_cast<double>(id))));
        odds[s] += 6 * spread * effect.odds(previous);
        factors[s] += effect.factor;
      }
    }
  }
  for (std::size_t s = 0; s < samples; ++s) {
    for (std::size_t c = 0; c < dense.columns; ++c) {
      const double value = draw();
      dense.data[s * dense.stride + c] = static_cast<float>(value);
      odds[s] += 8 * spread * signed_unit(derive(model, features + c)) * (value - 0.5);
    }
    labels[s] = draw_label(odds[s], draw()) ? 1 : 0;
  }
  return keys;
}

}  // namespace keyrow::data
