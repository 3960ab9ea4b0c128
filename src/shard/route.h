// The asking side of a lookup whose rows travel: which keys go to which rank, and how the rows that
// come back make up the output. All arrays are in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "cpu/bags.h"
#include "cpu/kernels.h"
#include "shard/message.h"

namespace keyrow::shard {

class Route {
 public:
  // How one feature reads the rows, taken as a matrix of its dim. Row 0 is zeros.
  struct Reading {
    std::size_t dim;
    std::size_t output;
    std::size_t column;
    std::size_t first;  // The feature's ids within the batch.
    std::span<cpu::RowId> ids;
    std::size_t bags;
    const std::uint32_t* offsets;  // Null when bag b is id b alone.
    float* scales;                 // Per bag, for a mean; or null.
  };

  // Checks the batch, and keeps no reference to it.
  Route(std::span<const Feature> features, const JaggedBatch& batch, bool pooled);

  // One row, and one layout, for each rank.
  MatrixView<const std::int64_t> headers() const {
    return {headers_.data(), layouts_.size(), 1 + groups_.size()};
  }
  std::span<const Layout> layouts() const { return layouts_; }
  // The messages to all ranks, end to end.
  std::span<const Key> keys() const { return {keys_.data(), words_}; }
  std::span<const Reading> readings() const { return readings_; }

  // `rows` has zeros up to the first layout's start, and then the answers.
  void pool(std::span<const float> rows, std::span<const MatrixView<float>> outputs) const;

  // Each key's summed gradient, in the places of the rows. A gradient without data adds nothing.
  void sum(std::span<const MatrixView<const float>> gradients, std::span<float> sums) const;

  void weight_gradient(std::span<const float> rows, MatrixView<const float> gradient,
                       std::span<float> result) const;

 private:
  struct Distinct;

  void make_distinct(std::size_t group, IntView keys, Distinct& distinct);
  void lay_out();
  void address(std::size_t group, Distinct& distinct);
  void check_rows(std::size_t floats) const;
  template <class T>
  void check_outputs(std::span<const MatrixView<T>> outputs) const;
  const float* weights_of(const Reading& reading) const;

  std::vector<Group> groups_;
  cpu::Bags bags_;
  std::vector<Reading> readings_;
  std::size_t id_count_ = 0;  // Over all features.
  Buffer<cpu::RowId> ids_;
  Buffer<float> scales_;
  std::optional<std::size_t> weight_count_;
  Buffer<float> weights_;
  std::vector<std::int64_t> headers_;
  std::vector<Layout> layouts_;
  std::vector<std::size_t> first_words_;
  std::size_t words_ = 0;
  Buffer<Key> keys_;
};

// Throws as a lookup would for a malformed batch, and returns its bags.
cpu::Bags checked_bags(std::span<const Feature> features, const JaggedBatch& batch);

}  // namespace keyrow::shard
