// Fits the features' weights to pairs that the model has not seen.
#pragma once

#include "keyrow/retrieval/interactions.h"
#include "retrieval/model_arrays.h"

namespace keyrow::retrieval {

struct Tuned {
  Weights weights;
  // The mean of minus the log of a pair's score. As in recall, each user's pairs weigh 1 together.
  // A pair that is no candidate counts as a guess among all items.
  double loss;
};

// By Newton's method from the model's weights, with a penalty on their distance from the prior's.
Tuned tune_weights(const ModelArrays& model, const Interactions& validation);

}  // namespace keyrow::retrieval
