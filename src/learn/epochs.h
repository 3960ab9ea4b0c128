// Several epochs over rows that are held in memory.
//
// Each epoch shuffles the rows, clears the counts and the keys' weights, and is then an ordinary
// pass. So no row meets its own label in either, and the MLP sees counts at every stage of growth.
// Counts from the other nine of ten folds scored no better, took longer, and could not be combined
// with eviction.
#pragma once

#include <cstdint>
#include <vector>

#include "learn/network.h"

namespace keyrow::learn {

bool epochs_finished(const EpochProgress& progress, const Recipe& recipe);

// Goes on from the network's progress, to the end of the epoch or for `max_steps`.
TrainingLoss continue_epoch(Network& network, const CheckedExamples& examples,
                            std::uint64_t max_steps);

}  // namespace keyrow::learn
