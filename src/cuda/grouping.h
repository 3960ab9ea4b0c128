// Sorts entries by label and leaves one segment of terms for each; see kernels/sums.h.
#pragma once

#include "cuda/call.h"
#include "cuda/tasks/sums.h"

namespace keyrow::gpu {

// Takes all its memory when it is made.
class Grouping {
 public:
  // For fewer than 2^31 entries with labels below `label_end`, and terms of up to `term_bytes`.
  Grouping(const Call& call, std::size_t count, std::size_t label_end, std::size_t term_bytes);

  // To be filled by a kernel before group().
  Entries entries() const { return {labels_.data(), order_.data(), unsorted_.data()}; }

  // Returns the description of a task over the segments, which needs threads() threads.
  template <class Real>
  Sums group(Runs<Target> targets, int shift) const;
  std::size_t threads(int shift) const { return max_segments_ << shift; }

 private:
  const Call& call_;
  std::uint32_t count_;
  int bits_;
  std::size_t max_segments_;
  std::size_t max_pieces_;
  std::size_t term_bytes_;
  std::size_t scratch_bytes_ = 0;
  Buffer<std::uint32_t> labels_;
  Buffer<std::uint32_t> order_;
  Buffer<Term> unsorted_;
  Buffer<Term> terms_;
  Buffer<Segment> segments_;
  Buffer<Segment> pieces_;
  Buffer<char> piece_sums_;
  Buffer<std::uint64_t> sizes_;
  Buffer<char> scratch_;
};

}  // namespace keyrow::gpu
