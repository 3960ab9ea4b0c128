// Checks a call, and cuts it into tasks for the threads and chunks for the model.
#include "keyrow/serve/scorer.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "serve/architecture.h"
#include "serve/model_parts.h"

namespace keyrow::serve {
namespace {

constexpr std::size_t kScoredTaskRows = 256;
constexpr std::size_t kScoredChunkFloats = 1 << 16;

void check_scored_numbers(MatrixView<const float> numbers, std::size_t columns) {
  if (numbers.columns != columns) {
    fail("score", "there are ", numbers.columns, " columns of numbers, and the model has ",
         columns);
  }
  for (std::size_t row = 0; columns > 0 && row < numbers.rows; ++row) {
    unsigned infinite = 0;  // A loop with no early exit is vectorized.
    for (const float value : std::span(numbers.data + row * numbers.stride, columns)) {
      infinite |= std::isinf(value) ? 1 : 0;
    }
    if (infinite != 0) fail("score", "row ", row, " has an infinite number");
  }
}

// Checks the lengths. starts[task * columns + column] becomes the place of that part's first key.
void find_task_starts(const Examples& examples, std::size_t columns, std::size_t* starts) {
  const std::size_t rows = examples.numbers.rows;
  const std::span<const std::int32_t> lengths = examples.lengths;
  if (!lengths.empty() && lengths.size() != columns * rows) {
    fail("score", "there are ", lengths.size(), " lengths for ", columns * rows, " cells");
  }
  std::size_t ids = 0;
  std::int32_t signs = 0;
  for (std::size_t column = 0; column < columns; ++column) {
    for (std::size_t first = 0; first < rows; first += kScoredTaskRows) {
      starts[first / kScoredTaskRows * columns + column] = ids;
      const std::size_t size = std::min(kScoredTaskRows, rows - first);
      if (lengths.empty()) {
        ids += size;
        continue;
      }
      for (const std::int32_t length : lengths.subspan(column * rows + first, size)) {
        signs |= length;
        ids += static_cast<std::uint32_t>(length);
      }
    }
  }
  if (signs < 0) fail("score", "a length is negative");
  if (ids != examples.keys.size()) {
    fail("score", "there are ", examples.keys.size(), " keys for cells that hold ", ids);
  }
}

// The cells of `rows` rows, from the column's place `first` among all cells and its key `start` on.
IdCells id_cells_at(const Examples& examples, std::size_t first, std::size_t rows,
                    std::size_t start) {
  if (examples.lengths.empty()) return {examples.keys.subspan(start, rows), nullptr};
  std::size_t ids = 0;
  std::int32_t differing = 0;
  for (const std::int32_t length : examples.lengths.subspan(first, rows)) {
    ids += static_cast<std::uint32_t>(length);
    differing |= length ^ 1;
  }
  return {examples.keys.subspan(start, ids), differing != 0 ? &examples.lengths[first] : nullptr};
}

// Scores the rows from `begin` on. It moves each column's start past them.
void score_task(const Architecture& model, const Examples& examples, std::size_t begin,
                std::span<std::size_t> starts, std::span<float> outputs,
                std::span<std::uint64_t> unknown) {
  thread_local std::vector<IdCells> cells;
  thread_local std::vector<std::uint64_t> counts;
  cells.resize(starts.size());
  counts.assign(starts.size(), 0);
  const std::size_t chunk_rows =
      std::clamp<std::size_t>(kScoredChunkFloats / model.row_floats() / 4 * 4, 4, Chunk::kMaxRows);
  const MatrixView<const float> numbers = examples.numbers;
  for (std::size_t done = 0; done < outputs.size(); done += chunk_rows) {
    const std::size_t first = begin + done;
    const std::size_t rows = std::min(chunk_rows, outputs.size() - done);
    for (std::size_t column = 0; column < starts.size(); ++column) {
      cells[column] = id_cells_at(examples, column * numbers.rows + first, rows, starts[column]);
      starts[column] += cells[column].keys.size();
    }
    const float* values = numbers.columns > 0 ? numbers.data + first * numbers.stride : nullptr;
    model.score({{values, rows, numbers.columns, numbers.stride}, cells}, &outputs[done],
                counts.data());
  }
  for (std::size_t column = 0; column < unknown.size(); ++column) {
    if (counts[column] == 0) continue;
    std::atomic_ref(unknown[column]).fetch_add(counts[column], std::memory_order_relaxed);
  }
}

}  // namespace

Scorer::Scorer(std::shared_ptr<const Export> source) : source_(std::move(source)) {
  try {
    const auto metadata = checkpoint::Json::parse(source_->metadata());
    const checkpoint::Json* description = metadata.is_object() ? metadata.find("model") : nullptr;
    if (description == nullptr) {
      fail("Scorer", "the export has tables and no model; `keyrow export` writes one of a run");
    }
    if ((*description)["kind"].text() == "graphrank")
      fail("Scorer", "the export is of a retrieval model, which scores no records");
    const ModelParts parts(*source_, *description);
    if (const std::size_t version = parts.count("version", 1); version > 1) {
      fail("Scorer", "the export's model has version ", version, ", and needs a newer Keyrow");
    }
    numbers_ = parts.numbers();
    id_columns_ = parts.id_columns();
    objective_ = parts.objective();
    if (numbers_ + id_columns_ == 0) throw checkpoint::Malformed("it has no columns");
    model_ = parts.kind() == "countnet" ? countnet_of(parts) : network_of(parts);
  } catch (const checkpoint::Malformed& error) {
    fail("Scorer", "the export's model is not valid: ", error.what());
  }
}

Scorer::Scorer(Scorer&&) noexcept = default;
Scorer& Scorer::operator=(Scorer&&) noexcept = default;
Scorer::~Scorer() = default;

void Scorer::score(const Examples& examples, std::span<float> scores,
                   std::span<std::uint64_t> unknown, ScoreScale scale) const {
  const std::size_t rows = examples.numbers.rows;
  if (scores.size() != rows) {
    fail("score", "the result has ", scores.size(), " places for ", rows, " rows");
  }
  if (!unknown.empty() && unknown.size() != id_columns_) {
    fail("score", "there are ", unknown.size(), " counts for ", id_columns_, " id columns");
  }
  check_scored_numbers(examples.numbers, numbers_);
  const std::size_t tasks = divide_up(rows, kScoredTaskRows);
  thread_local std::vector<std::size_t> memory;
  std::size_t* starts = room_in(memory, tasks * id_columns_);
  find_task_starts(examples, id_columns_, starts);
  const bool wants_probability = objective_ == Objective::kBinary && scale == ScoreScale::kLabel;
  parallel_for(tasks, tasks > 1 ? num_threads() : 1, [&](std::size_t task, int /*worker*/) {
    const std::size_t begin = task * kScoredTaskRows;
    const std::span<float> own = scores.subspan(begin, std::min(kScoredTaskRows, rows - begin));
    score_task(*model_, examples, begin, {starts + task * id_columns_, id_columns_}, own, unknown);
    for (std::size_t r = 0; r < own.size(); ++r) {
      if (!std::isfinite(own[r])) {
        fail<std::overflow_error>("score", "the score of row ", begin + r, " is not finite");
      }
      if (wants_probability) own[r] = static_cast<float>(1 / (1 + std::exp(-double{own[r]})));
    }
  });
}

}  // namespace keyrow::serve
