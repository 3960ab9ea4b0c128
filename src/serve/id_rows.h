// Reads the rows of a chunk's ids, and pools values that are made from them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "keyrow/serve/export.h"
#include "serve/architecture.h"

namespace keyrow::serve {

// It goes through the ids piece by piece, so that its memory does not depend on a bag's length. A
// piece runs across columns, so the cache misses of a single record overlap.
//
//   for (rows.start(tables, cells); rows.next();) rows.add(rows.values(), sums);
//   rows.take_means(sums);
class IdRows {
 public:
  static constexpr std::size_t kMaxPiece = 512;

  // The ids of one column, within the piece.
  struct Run {
    std::size_t column;
    std::size_t begin;
    std::size_t end;
  };

  // A table for each column, all of one dim. Both spans must last until take_means().
  void start(std::span<const ExportedTable* const> tables, std::span<const IdCells> columns);
  // Reads the next piece, if there is one.
  bool next();

  std::span<const Run> runs() const { return runs_; }
  // A row for each id of the piece.
  MatrixView<const float> values() const { return {values_.data(), size_, tables_[0]->dim()}; }
  bool found(std::size_t id) const { return found_[id]; }

  // `values` has a row for each id of the piece. Each, times any factor, is added to its cell in
  // `sums`, which has a row for each sample, with the columns' cells side by side.
  void add(MatrixView<const float> values, MatrixView<float> sums,
           const float* factors = nullptr) const;
  // Once all pieces are added: divides the cells of the tables that pool by the mean.
  void take_means(MatrixView<float> sums) const;

 private:
  void note_samples(const IdCells& cells, std::size_t count);

  std::span<const ExportedTable* const> tables_;
  std::span<const IdCells> columns_;
  // Where the next piece starts: the column, its id, that id's sample, and the sample's first id.
  std::size_t column_ = 0;
  std::size_t id_ = 0;
  std::size_t sample_ = 0;
  std::size_t sample_start_ = 0;

  std::size_t size_ = 0;
  std::vector<Run> runs_;
  std::vector<float> values_;
  std::vector<RowRequest> requests_;
  std::vector<bool*> request_flags_;
  std::array<bool, kMaxPiece> found_ = {};
  std::array<std::uint8_t, kMaxPiece> samples_ = {};
};

// What sums start from. Adding to it changes no bit, so a bag of one is as a single id.
inline constexpr float kEmptySum = -0.0F;

}  // namespace keyrow::serve
