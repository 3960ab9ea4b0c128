// The holding side of a lookup whose rows travel: it answers all ranks with one lookup.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "shard/message.h"

namespace keyrow::shard {

class Service {
 public:
  // `headers` has a row from each rank, which may be longer than a header.
  Service(std::span<const Feature> features, bool pooled, MatrixView<const std::int64_t> headers);

  std::span<const Layout> layouts() const { return layouts_; }

  // `keys` are the messages from all ranks, in host memory. `rows` gets the answers, end to end.
  void lookup(std::span<const Key> keys, std::span<float> rows, LookupMode mode);

  // `sums` is one row, with the gradients in the places of the answers. `given` says, for each
  // rank and each of its outputs, whether there was a gradient.
  void backward(const Gradient& sums, MatrixView<const std::int64_t> given) const;

 private:
  struct Answer {
    std::size_t rank;
    std::size_t group;
    std::size_t first;  // In floats.
  };

  std::vector<Group> groups_;
  bool pooled_;
  std::vector<Layout> layouts_;
  std::size_t words_ = 0;
  std::size_t floats_ = 0;
  std::vector<Answer> answers_;
  std::optional<Plan> plan_;
};

}  // namespace keyrow::shard
