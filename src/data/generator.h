// Makes click logs with skewed ids and a planted signal. Row i depends only on the seed and i.
//
// A row's true log-odds are a bias, a weight for each id, a linear function of its log-counts, and
// the products of hidden factors of neighbouring id columns. Its label is drawn from those odds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace keyrow::data {

// Returns raw Criteo lines for the rows from `first` on, one for each place in `logits` and
// `labels`, and writes their true log-odds and labels there.
std::string generate_criteo(std::uint64_t seed, std::uint64_t first, std::span<float> logits,
                            std::span<std::uint8_t> labels);

}  // namespace keyrow::data
