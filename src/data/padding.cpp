#include "keyrow/data/padding.h"

#include <algorithm>

#include "base/error.h"

namespace keyrow::data {

void pad(std::span<const std::int64_t> values, std::span<const std::int64_t> ends,
         std::int64_t filler, bool on_the_left, MatrixView<std::int64_t> output) {
  for (std::size_t r = 0; r < output.rows && !ends.empty(); ++r) {
    const std::size_t i = r % ends.size();
    const auto begin = static_cast<std::size_t>(i == 0 ? 0 : ends[i - 1]);
    const auto end = static_cast<std::size_t>(ends[i]);
    if (begin > end || end > values.size() || end - begin > output.columns) {
      fail("pad", "sequence ", i, " does not fit a width of ", output.columns);
    }
    const std::size_t gap = output.columns - (end - begin);
    std::int64_t* row = output.data + r * output.stride;
    std::fill_n(row + (on_the_left ? 0 : end - begin), gap, filler);
    std::copy(values.begin() + begin, values.begin() + end, row + (on_the_left ? gap : 0));
  }
}

}  // namespace keyrow::data
