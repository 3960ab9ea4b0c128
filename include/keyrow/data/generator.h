// Makes click logs with skewed ids and labels that a hidden model draws, so that a real one can
// learn them. Row i depends only on the seed and i.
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
