// A lookup in sharded tables that fetches each distinct row from its rank, and pools it locally.
//
// Every rank makes a Route for its batch, and a Service for its shards, with the same features.
// Four all-to-all exchanges connect them:
//
//   Route::headers()  ->  Service()
//   Route::keys()     ->  Service::lookup()
//   Route::pool()     <-  its rows
//   Route::sum()      ->  Service::backward()
//
// A Route takes host memory only. `pooled` chooses between lookup() and lookup_sequences().
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "keyrow/lookup.h"

namespace keyrow::shard {

// The sizes of the messages to or from each rank.
struct MessageSizes {
  std::vector<std::size_t> words;   // Of keys.
  std::vector<std::size_t> floats;  // Of rows, and of their gradients.
};

// The side that asks for rows.
class Route {
 public:
  // How one feature reads the fetched rows, taken as a matrix of `dim` columns whose row 0 is
  // zeros. With this, a front end can pool on another device.
  struct FeatureRows {
    std::size_t dim;
    std::size_t output;  // The feature's values start at this column of this output.
    std::size_t column;
    std::size_t first;             // The position of the feature's first id in the batch.
    std::span<std::uint32_t> ids;  // The row of each id.
    std::size_t bags;
    const std::uint32_t* offsets;  // `bags` + 1 of them; null when bag b is id b alone.
    float* scales;                 // One over each bag's size, for a mean; or null.
  };

  // Checks the batch, and keeps no reference to it.
  Route(std::span<const Feature> features, const JaggedBatch& batch, bool pooled);
  Route(Route&&) noexcept;
  Route& operator=(Route&&) noexcept;
  ~Route();

  // The views live as long as the route. `headers` has a row for each rank, and `keys` the messages
  // to all ranks, end to end.
  MatrixView<const std::int64_t> headers() const;
  std::span<const Key> keys() const;
  std::span<const FeatureRows> feature_rows() const;
  MessageSizes sizes() const;

  // `rows` starts with headers().data[0] zeros, and goes on with the answers of all ranks.
  void pool(std::span<const float> rows, std::span<const MatrixView<float>> outputs) const;
  // Writes each key's summed gradient to `sums`, which is laid out as `rows`. There is a gradient
  // for each output, and one without data adds nothing.
  void sum(std::span<const MatrixView<const float>> gradients, std::span<float> sums) const;
  // As keyrow::weight_gradient().
  void weight_gradient(std::span<const float> rows, MatrixView<const float> gradient,
                       std::span<float> result) const;

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

// The side that holds rows. It answers all ranks with one lookup.
class Service {
 public:
  // `headers` has a row from each rank. Columns past the header are ignored.
  Service(std::span<const Feature> features, bool pooled, MatrixView<const std::int64_t> headers);
  Service(Service&&) noexcept;
  Service& operator=(Service&&) noexcept;
  ~Service();

  MessageSizes sizes() const;

  // `keys` are the messages from all ranks, in host memory. `rows` gets the answers, end to end.
  void lookup(std::span<const Key> keys, std::span<float> rows, LookupMode mode);
  // `sums` is one row, laid out as the answers. `given` has a row for each rank, with a flag for
  // each of its outputs that says whether it had a gradient.
  void backward(const Gradient& sums, MatrixView<const std::int64_t> given) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace keyrow::shard
