// The working memory of a batch; see kernels.h.
#pragma once

#include <algorithm>
#include <cstddef>

#include "base/buffer.h"
#include "base/parallel.h"
#include "learn/layout.h"

namespace keyrow::learn {

class Tiles {
 public:
  Tiles(const Layout& layout, std::size_t rows)
      : tile_floats_(layout.tile_floats()), values_(divide_up(rows, kTileRows) * tile_floats_) {
    for (std::size_t row = 0; row < rows; row += kTileRows) {
      std::fill_n(&at(0, row), tile_floats_, 0.0F);
      for (const Layer& layer : layout.layers()) {
        std::fill_n(&at(layer.input_line + layer.inputs - 1, row), kTileRows, 1.0F);
      }
    }
  }

  float* tile(std::size_t index) const { return values_.data() + index * tile_floats_; }

  // The same row's value in the next line lies kTileRows further on.
  float& at(std::size_t line, std::size_t row) const {
    return tile(row / kTileRows)[line * kTileRows + row % kTileRows];
  }

 private:
  std::size_t tile_floats_;
  Buffer<float> values_;
};

}  // namespace keyrow::learn
