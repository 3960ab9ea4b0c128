// All that a CountNet has learned outside its tables, and how far it has come.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "keyrow/countnet.h"
#include "learn/examples.h"
#include "learn/layout.h"

namespace keyrow::learn {

struct LabelStatistics {
  double unit_weight = 0;  // The sample's mean. Weights are divided by it. 0 until it is prepared.
  double center = 0;       // A regression counts labels less this, the sample's mean.
  // Over the sample and the rows that have been streamed, with those weights and labels.
  double count = 0;
  double sum = 0;
  double squares = 0;

  float count_of(float weight) const { return static_cast<float>(weight / unit_weight); }
  void add(float label, float weight);
  Prior prior(Objective objective) const;
};

// Where the epochs over held rows stand.
struct EpochProgress {
  enum Phase : std::uint8_t {
    kNone,       // No rows have been held.
    kValidated,  // A tenth of them is kept apart.
    kLast,   // That tenth has stopped improving, and the epochs up to `best_epoch` have all rows.
    kFixed,  // The recipe gives the number of epochs.
    kEnded,
    kStreamed,  // The counts hold other rows too, or have lost some.
  };

  Phase phase = kNone;
  std::uint64_t fingerprint = 0;  // Of the rows.
  std::uint64_t epochs = 0;
  std::uint64_t steps = 0;  // Of the present epoch.
  double best_loss = 0;
  std::uint64_t best_epoch = 0;
};

struct State {
  // That of a new model.
  State(const Layout& layout, const CountNetOptions& options);
  // Throws std::invalid_argument unless the arrays are those of such a model.
  State(const char* operation, const Layout& layout, const Recipe& recipe, const Tensors& arrays);

  Tensors arrays() const;

  bool prepared() const { return labels.unit_weight > 0; }
  // Throws std::invalid_argument if the sample has no weight.
  void prepare(const char* operation, const CheckedExamples& sample,
               const CountNetOptions& options);

  // Takes over what belongs to the fields that both layouts have, and all later layers.
  void inherit(const Layout& layout, const State& earlier, const Layout& earlier_layout);

  std::span<const float> scale(std::size_t column) const {
    return std::span(scales).subspan(column * scale_floats, scale_floats);
  }

  std::vector<float> weights;
  std::vector<float> averages;
  std::vector<float> first_moments;
  std::vector<float> second_moments;
  std::vector<float> scales;  // A NumberScale for each column.
  std::size_t scale_floats;
  LabelStatistics labels;
  std::uint64_t steps = 0;
  std::uint64_t updates = 0;  // That the MLP has had, also in the models that it has gone on from.
  EpochProgress progress;
};

}  // namespace keyrow::learn
