// Scores keys and numbers with the model in an export: countnet, DLRM, DCN or DeepFM.
//
// A scorer never changes, and any number of threads may use it at once. A row's score depends on no
// other row, nor on the number of threads or the instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "keyrow/countnet.h"
#include "keyrow/serve/export.h"

namespace keyrow::serve {

class Architecture;

class Scorer {
 public:
  // Reads the dense layers, and no row. Throws std::invalid_argument unless the export holds a
  // model whose metadata, tables and tensors fit each other.
  explicit Scorer(std::shared_ptr<const Export> source);
  Scorer(Scorer&&) noexcept;
  Scorer& operator=(Scorer&&) noexcept;
  ~Scorer();

  std::size_t numbers() const { return numbers_; }
  std::size_t id_columns() const { return id_columns_; }
  Objective objective() const { return objective_; }

  // Writes a probability or a prediction for each row, and reads no labels or weights. The columns
  // are in the run's order, and the numbers scaled as in its batches. `unknown` is empty, or has a
  // count for each id column, to which the call adds the ids that the model does not know.
  //
  // Up to 256 rows are scored on the calling thread, and more on num_threads(). A thread keeps its
  // working memory, so that later calls allocate none. Throws std::invalid_argument for examples
  // that do not suit the model or a damaged export, and std::overflow_error for a score that is
  // not finite.
  void score(const Examples& examples, std::span<float> scores,
             std::span<std::uint64_t> unknown = {}, ScoreScale scale = ScoreScale::kLabel) const;

 private:
  std::shared_ptr<const Export> source_;
  std::unique_ptr<const Architecture> model_;
  std::size_t numbers_ = 0;
  std::size_t id_columns_ = 0;
  Objective objective_ = Objective::kBinary;
};

}  // namespace keyrow::serve
