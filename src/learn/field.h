// One field's tables: from its keys to its lines of the tiles, and from their gradients back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "keyrow/countnet.h"
#include "keyrow/lookup.h"
#include "learn/batch_keys.h"
#include "learn/tiles.h"

namespace keyrow::learn {

// A row of a count table. Counts and sums are each the sum of two floats, which has 48 bits.
enum CountColumn : std::uint8_t {
  kCountHigh,
  kCountLow,
  kSumHigh,
  kSumLow,
  kKeyWeight,
  kCurvature,  // Of the loss, summed over the rows that have trained the weight.
  kCountColumns
};

// What a batch has read from a field.
struct FieldReading {
  BatchKeys keys;
  std::vector<float> rows;  // For each distinct key its counts, and then any vector.
  std::vector<float> mask;  // With dropout, the factor of each row's vector.
  std::optional<Plan> plan;
};

// What a row adds to each of its keys. Those of a bag share the gradient and the curvature.
struct alignas(16) RowTerms {
  float count;
  float sum;
  float gradient;
  float curvature;
};

// One thread's working memory.
struct FieldScratch {
  BatchKeys::Scratch keys;
  std::vector<float> features;
  std::vector<RowTerms> sums;
  std::vector<float> changes;
  FieldReading reading;  // For work that is done with one field before it starts the next.
};

// Only kTrain makes rows, and kForget reads no vectors.
enum class FieldAccess : std::uint8_t { kRead, kTrain, kForget };

class Field {
 public:
  Field(const CountNetOptions& options, const Layout& layout, std::size_t index);

  const FieldSpec& spec() const { return layout_->fields()[index_]; }
  void list_tables(std::vector<CheckpointTable>& tables) const;

  // Reads the rows of `reading.keys`. Except after kRead, add() must follow.
  void read(FieldAccess access, FieldReading& reading) const;

  // Of the ids that were read, those without a count.
  std::uint64_t unknown(const FieldReading& reading) const;

  struct Inputs {
    Prior prior;
    std::size_t rows;
    float vector_dropout;
    std::uint64_t stream;
  };
  void write_inputs(const Inputs& inputs, FieldReading& reading, FieldScratch& scratch,
                    const Tiles& tiles) const;

  // Adds to the counts, and with `gradients` also takes a step on the weights and vectors. A key
  // whose count falls to nothing starts afresh. Returns whether every row stayed finite.
  bool add(std::span<const RowTerms> terms, const Tiles* gradients, double rate_factor,
           FieldReading& reading, FieldScratch& scratch);

  // Sets the counts and weights to zero. The keys keep their rows.
  void clear_counts();

  // Each key gets a new vector when it next occurs.
  void clear_vectors();

  // After a change of the recipe's `lr`, which the next update then takes.
  void note_new_rate() { rate_factor_ = -1; }

 private:
  std::size_t dim() const { return features_.size() > 1 ? layout_->tile().inputs.dim : 0; }
  std::size_t width() const { return kCountColumns + dim(); }
  void add_vector_gradients(const Tiles& gradients, const FieldReading& reading,
                            float* changes) const;

  const Recipe* recipe_;
  const Layout* layout_;
  std::size_t index_;
  std::vector<Feature> features_;  // The counts, and for an id column the vectors.
  Optimizer optimizer_;
  double rate_factor_ = 1;  // That the optimizer has been given.
};

}  // namespace keyrow::learn
