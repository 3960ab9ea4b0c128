#include "shard/service.h"

#include <algorithm>

#include "base/buffer.h"
#include "base/shapes.h"

namespace keyrow::shard {

Service::Service(std::span<const Feature> features, bool pooled,
                 MatrixView<const std::int64_t> headers)
    : groups_(groups_of(features, pooled)), pooled_(pooled) {
  if (headers.columns <= groups_.size()) fail("lookup", "a header is too short");
  for (std::size_t r = 0; r < headers.rows; ++r) {
    const Layout& layout = layouts_.emplace_back(
        groups_, std::span(headers.data + r * headers.stride, headers.columns));
    // Also where no key is asked for: a table's steps must be counted alike on all ranks.
    for (std::size_t g = 0; g < groups_.size(); ++g) {
      if (groups_[g].share.holds_any()) answers_.push_back({r, g, floats_ + layout.parts[g].rows});
    }
    words_ += layout.words;
    floats_ += layout.floats;
  }
}

void Service::lookup(std::span<const Key> keys, std::span<float> rows, LookupMode mode) {
  if (keys.size() != words_ || rows.size() != floats_)
    fail("lookup", "the arrays do not fit the headers");
  if (answers_.empty()) return;

  // Each rank's keys of each group are one input. Its repeats are one more, that nothing reads.
  const bool counts = mode == LookupMode::kInsert && std::ranges::any_of(groups_, &Group::counts);
  const Buffer<std::uint32_t> repeats(counts ? words_ : 0);
  if (counts) std::fill_n(repeats.data(), words_, 0);
  std::vector<std::int64_t> lengths;
  std::size_t first = 0;
  for (const Layout& layout : layouts_) {
    for (std::size_t g = 0; g < groups_.size(); ++g) {
      const Layout::Part& part = layout.parts[g];
      lengths.push_back(static_cast<std::int64_t>(part.count));
      if (!counts || !groups_[g].counts) continue;
      std::ranges::copy(keys.subspan(first + part.repeats, part.count),
                        repeats.data() + first + part.keys);
    }
    lengths.push_back(static_cast<std::int64_t>(layout.words - layout.parts[0].repeats));
    first += layout.words;
  }
  std::vector<Feature> features;
  std::vector<MatrixView<float>> outputs;
  for (const auto& [rank, g, place] : answers_) {
    features.push_back({groups_[g].table, rank * (groups_.size() + 1) + g});
    outputs.push_back({rows.data() + place, layouts_[rank].parts[g].count, groups_[g].dim});
  }
  const JaggedBatch batch = {.keys = keys,
                             .bags = lengths,
                             .format = BagFormat::kLengths,
                             .inputs = lengths.size(),
                             .samples = 1,
                             .repeats = {repeats.data(), counts ? words_ : 0}};
  plan_ = lookup_sequences(features, batch, outputs, mode);
}

void Service::backward(const Gradient& sums, MatrixView<const std::int64_t> given) const {
  check_shape("backward", "the gradient", sums.values, 1, floats_);
  check_shape("backward", "the flags", given, layouts_.size(), pooled_ ? 1 : groups_.size());
  for (std::size_t a = 0; plan_ && a < answers_.size(); ++a) {
    const auto& [rank, g, place] = answers_[a];
    if (given.data[rank * given.stride + (pooled_ ? 0 : g)] == 0) continue;
    const MatrixView<const float> values = {sums.values.data + place, layouts_[rank].parts[g].count,
                                            groups_[g].dim};
    keyrow::backward(*plan_, {values, sums.owner, sums.scale}, a);
  }
}

}  // namespace keyrow::shard
