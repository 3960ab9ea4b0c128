#include "keyrow/data/generator.h"

#include <array>
#include <cmath>
#include <vector>

#include "base/error.h"
#include "base/parallel.h"
#include "data/planted.h"

namespace keyrow::data {
namespace {

constexpr std::size_t kCounts = 13;
constexpr std::uint32_t kMillion = 1'000'000;

// The numbers of distinct ids in Criteo's Kaggle log, cut at a million.
constexpr std::array<std::uint32_t, 26> kCardinalities = {
    1460,  583,  kMillion, kMillion, 305, 24,     12517,    633,   3,
    93145, 5683, kMillion, 3194,     27,  14992,  kMillion, 10,    5652,
    2173,  4,    kMillion, 18,       15,  286181, 105,      142572};

constexpr double kSkew = 1.05;
constexpr double kBias = -1.5;
constexpr double kCountStrength = 0.3;
constexpr double kMissingCounts = 0.15;
constexpr double kMissingIds = 0.05;  // In every fourth column.

class Generator {
 public:
  explicit Generator(std::uint64_t seed) : model_(derive(seed, 0)), rows_(derive(seed, 1)) {
    for (const std::uint32_t count : kCardinalities) laws_.emplace_back(count, kSkew);
  }

  void append_row(std::uint64_t row, std::string& text, float& logit, std::uint8_t& label) const {
    Draws draw(derive(rows_, row));
    const std::size_t label_at = text.size();
    text += '0';
    double odds = kBias + append_counts(draw, text);
    odds += append_ids(draw, text);
    text += '\n';
    logit = static_cast<float>(odds);
    label = draw_label(odds, draw()) ? 1 : 0;
    text[label_at] = static_cast<char>('0' + label);
  }

 private:
  double append_counts(Draws& draw, std::string& text) const {
    double odds = 0;
    for (std::size_t c = 0; c < kCounts; ++c) {
      text += '\t';
      if (draw() < kMissingCounts) continue;
      const auto range = static_cast<double>(2 + 2 * (c % 5));
      const double count = std::floor(std::expm1(range * draw()));
      text += std::to_string(static_cast<std::int64_t>(count));
      const double weight = kCountStrength * signed_unit(derive(model_, kCardinalities.size() + c));
      odds += weight * (std::log1p(count) / range - 0.5) * 4;
    }
    return odds;
  }

  double append_ids(Draws& draw, std::string& text) const {
    double odds = 0;
    double previous_factor = 0;
    for (std::size_t c = 0; c < kCardinalities.size(); ++c) {
      text += '\t';
      const std::uint64_t column = derive(model_, c);
      std::uint32_t rank = 0;  // An empty cell is an id like any other.
      if (c % 4 != 3 || draw() >= kMissingIds) {
        rank = static_cast<std::uint32_t>(laws_[c].rank(draw()));
        const std::uint32_t id = column_bits(column, rank);  // One-to-one, so no ids collide.
        for (int shift = 28; shift >= 0; shift -= 4) text += "0123456789abcdef"[(id >> shift) & 15];
      }
      const IdEffect effect(column, rank, strength_of_rank(rank));
      odds += effect.odds(previous_factor);
      previous_factor = effect.factor;
    }
    return odds;
  }

  std::uint64_t model_;
  std::uint64_t rows_;
  std::vector<PowerLaw> laws_;
};

}  // namespace

std::string generate_criteo(std::uint64_t seed, std::uint64_t first, std::span<float> logits,
                            std::span<std::uint8_t> labels) {
  if (logits.size() != labels.size()) {
    fail("generate", "there are ", logits.size(), " logits for ", labels.size(), " labels");
  }
  constexpr std::size_t kChunk = 1024;
  const Generator generator(seed);
  std::vector<std::string> chunks(divide_up(logits.size(), kChunk));
  parallel_for(chunks.size(), num_threads(), [&](std::size_t chunk, int /*worker*/) {
    std::string text;
    for (std::size_t i = chunk * kChunk; i < std::min(logits.size(), (chunk + 1) * kChunk); ++i) {
      generator.append_row(first + i, text, logits[i], labels[i]);
    }
    chunks[chunk] = std::move(text);
  });
  std::string text;
  for (const std::string& chunk : chunks) text += chunk;
  return text;
}

}  // namespace keyrow::data
