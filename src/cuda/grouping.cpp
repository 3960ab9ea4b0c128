#include "cuda/grouping.h"

#include <algorithm>
#include <bit>

#include "cuda/tasks/sums.h"

namespace keyrow::gpu {

Grouping::Grouping(const Call& call, std::size_t count, std::size_t label_end,
                   std::size_t term_bytes)
    : call_(call),
      count_(static_cast<std::uint32_t>(count)),
      bits_(std::bit_width((label_end - 1) | 1)),
      max_segments_(std::min(count, label_end)),
      max_pieces_(count > kPiece ? 2 * count / kPiece : 0),  // Two for kPiece + 1 terms.
      term_bytes_(term_bytes),
      labels_(call.buffer<std::uint32_t>(2 * count)),
      order_(call.buffer<std::uint32_t>(2 * count)),
      unsorted_(call.buffer<Term>(count)),
      terms_(call.buffer<Term>(count + max_pieces_)),
      segments_(call.buffer<Segment>(max_segments_)),
      pieces_(call.buffer<Segment>(max_pieces_)),
      piece_sums_(call.buffer<char>(max_pieces_ * term_bytes)),
      sizes_(call.zeros<std::uint64_t>(2)) {
  platform::sort_pairs(call.stream(), nullptr, scratch_bytes_, labels_.data(), order_.data(),
                       count_, bits_);
  scratch_ = call.buffer<char>(scratch_bytes_ + 1);
}

template <class Real>
Sums Grouping::group(Runs<Target> targets, int shift) const {
  std::size_t bytes = scratch_bytes_;
  const std::size_t at = platform::sort_pairs(call_.stream(), scratch_.data(), bytes,
                                              labels_.data(), order_.data(), count_, bits_);
  const List<Segment> segments = {segments_.data(), sizes_.data()};
  const List<Segment> pieces = {pieces_.data(), sizes_.data() + 1};
  call_.launch(count_, FindSegments{{labels_.data() + at, order_.data() + at, unsorted_.data()},
                                    count_,
                                    terms_.data(),
                                    segments,
                                    pieces,
                                    piece_sums_.data(),
                                    term_bytes_});
  call_.launch(
      max_pieces_ << shift,
      SumPieces<Real>{{targets, terms_.data(), pieces, shift}, piece_sums_.data(), term_bytes_});
  return {targets, terms_.data(), segments, shift};
}

template Sums Grouping::group<float>(Runs<Target>, int) const;
template Sums Grouping::group<double>(Runs<Target>, int) const;

}  // namespace keyrow::gpu
