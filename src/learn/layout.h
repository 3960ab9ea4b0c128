// What a CountNet counts, and where each value lies in a tile and among the MLP's weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "keyrow/countnet.h"
#include "learn/kernels.h"

namespace keyrow::learn {

constexpr std::size_t kMaxPairedColumns = 12;

// A field is a source of keys to count.
struct FieldSpec {
  enum class Kind : std::uint8_t { kIds, kBuckets, kPair };

  Kind kind;
  std::string name;  // Distinct within a kind.
  std::size_t column;
  std::size_t other_column = 0;  // Of a pair, the one whose name comes later.
};

class Layout {
 public:
  Layout(const ColumnNames& columns, const Recipe& recipe);
  Layout(const Layout&) = delete;
  Layout& operator=(const Layout&) = delete;

  // Those of the id columns come first, in their order.
  const std::vector<FieldSpec>& fields() const { return fields_; }
  const std::vector<Layer>& layers() const { return layers_; }
  const TileLayout& tile() const { return tile_; }
  std::size_t tile_floats() const { return tile_.lines * kTileRows; }
  std::size_t weight_count() const { return weight_count_; }

  std::size_t number_line(std::size_t column) const {
    return fields_.size() * kFieldLines + column;
  }
  std::size_t vector_line(std::size_t column) const {
    return tile_.first_vector_line + column * tile_.inputs.dim;
  }

  // Each input of the first layer that belongs to a field.
  std::vector<std::size_t> input_lines(std::size_t field) const;

 private:
  std::vector<FieldSpec> fields_;
  std::vector<Layer> layers_;
  TileLayout tile_ = {};
  std::size_t weight_count_ = 0;
};

}  // namespace keyrow::learn
