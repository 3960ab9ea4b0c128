// A lookup in sharded tables that fetches each distinct row from its rank, and pools it locally.
//
// Every rank makes a Route for its batch, and a Service for its shards, with the same features.
// Four all-to-all exchanges connect them:
//
//   Route::headers()     ->  Service()
//   Route::write_keys()  ->  Service::lookup()
//   Route::pool()        <-  its rows
//   Route::sum()         ->  Service::backward()
//
// The last two leave out what a rank has for itself: its Service works in place on that part of the
// Route's arrays.
//
// The work is done on the tables' device, and arrays may lie where those of a lookup may. Only
// headers and flags must be in host memory. `pooled` chooses between lookup() and
// lookup_sequences().
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "keyrow/lookup.h"

namespace keyrow::shard {

// The sizes of the messages to or from each rank, this one included.
struct MessageSizes {
  std::vector<std::size_t> words;   // Of keys.
  std::vector<std::size_t> floats;  // Of rows, and of their gradients.
};

// The side that asks for rows.
class Route {
 public:
  // Checks the batch, and keeps no reference to it. On a GPU it waits, to learn how many keys go to
  // each rank.
  Route(std::span<const Feature> features, const JaggedBatch& batch, bool pooled);
  Route(Route&&) noexcept;
  Route& operator=(Route&&) noexcept;
  ~Route();

  // A row for each rank. The view lives as long as the route.
  MatrixView<const std::int64_t> headers() const;
  MessageSizes sizes() const;
  // How many zeros come before the fetched rows. Padding reads them.
  std::size_t zeros() const;

  // Writes the messages to all ranks, end to end. Call it once, before pool().
  void write_keys(std::span<Key> words);
  // `rows` has the zeros, then this rank's answer, and then those of the others by rank. Call it
  // before the next two.
  void pool(std::span<const float> rows, std::span<const MatrixView<float>> outputs);
  // Writes each key's summed gradient to `sums`, which is laid out as `rows`. There is a gradient
  // for each output, and one without data adds nothing.
  void sum(std::span<const MatrixView<const float>> gradients, std::span<float> sums) const;
  // As keyrow::weight_gradient().
  void weight_gradient(std::span<const float> rows, MatrixView<const float> gradient,
                       std::span<float> result) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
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

  // `keys` are the messages from all ranks. `local` gets the answer to this rank, and `remote`
  // those to the others, end to end.
  void lookup(std::span<const Key> keys, std::span<float> local, std::span<float> remote,
              LookupMode mode);
  // Each gradient is one row, laid out as those answers. `given` has a row for each rank, with a
  // flag for each of its outputs that says whether it had a gradient.
  void backward(const Gradient& local, const Gradient& remote,
                MatrixView<const std::int64_t> given) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// For each feature of a pooled lookup, whether its table has at most one distinct key in the batch
// for every `bags_per_key` of its bags. Its rows are then far fewer than its pooled vectors. Checks
// the batch, and waits for a GPU.
std::vector<bool> has_few_keys(std::span<const Feature> features, const JaggedBatch& batch,
                               std::size_t bags_per_key);

}  // namespace keyrow::shard
