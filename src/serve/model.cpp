#include "keyrow/serve/model.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "base/shapes.h"
#include "checkpoint/json.h"
#include "keyrow/serve/scorer.h"
#include "serve/inputs.h"

namespace keyrow::serve {
namespace {

// So many records are read and then scored while their keys and numbers are in the cache.
constexpr std::size_t kRecordsPerTask = 256;
constexpr std::size_t kMaxKeptKeys = std::size_t{1} << 20;

// Keeps a thread from holding on to the memory of a very large call, also of one that throws.
struct BufferTrimmer {
  ExampleBuffer& buffer;

  ~BufferTrimmer() {
    if (buffer.keys.capacity() > kMaxKeptKeys) std::exchange(buffer, {});
  }
};

Inputs inputs_of(const Export& source, const Scorer& scorer) {
  try {
    const auto metadata = checkpoint::Json::parse(source.metadata());
    return {metadata["inputs"], scorer.numbers(), scorer.id_columns()};
  } catch (const checkpoint::Malformed& problem) {
    fail("Model", "the export's inputs cannot be read: ", problem.what());
  }
}

std::size_t cell_count(const ColumnCells& column) {
  const auto* typed = std::get_if<TypedCells>(&column);
  return typed ? data::checked_size(*typed) : std::get<std::span<const Cell>>(column).size();
}

}  // namespace

struct ModelVersion::Parts {
  explicit Parts(const std::shared_ptr<const Export>& source)
      : id(source->id()), scorer(source), inputs(inputs_of(*source, scorer)) {}

  template <class Records>
  void score_range(Records records, RecordRange range, std::span<float> scores,
                   std::span<IdCounts> counts) const {
    struct Scratch {
      ExampleBuffer buffer;
      std::vector<std::uint64_t> unknown;
    };
    thread_local Scratch scratch;
    auto& [buffer, unknown] = scratch;
    const BufferTrimmer trimmer = {buffer};
    const Examples examples = inputs.read(records, range, buffer);
    unknown.assign(counts.empty() ? 0 : buffer.ids.size(), 0);
    scorer.score(examples, scores.subspan(range.begin, range.end - range.begin), unknown);
    for (std::size_t c = 0; c < unknown.size(); ++c) {
      IdCounts& total = counts[inputs.first_id_column() + c];
      std::atomic_ref(total.ids).fetch_add(buffer.ids[c], std::memory_order_relaxed);
      std::atomic_ref(total.unknown).fetch_add(unknown[c], std::memory_order_relaxed);
    }
  }

  template <class Records>
  void score_all(Records records, std::span<float> scores, std::span<IdCounts> counts) const {
    if (!counts.empty() && counts.size() != inputs.columns().size())
      fail("predict", counts.size(), " counts do not suit ", inputs.columns().size(), " columns");
    const std::size_t tasks = divide_up(scores.size(), kRecordsPerTask);
    parallel_for(tasks, threads_for(tasks, 1), [&](std::size_t task, int /*worker*/) {
      const std::size_t begin = task * kRecordsPerTask;
      score_range(records, {begin, std::min(begin + kRecordsPerTask, scores.size())}, scores,
                  counts);
    });
  }

  std::string id;
  Scorer scorer;
  Inputs inputs;
};

ModelVersion::ModelVersion(const std::shared_ptr<const Export>& source)
    : parts_(std::make_unique<Parts>(source)) {}

ModelVersion::~ModelVersion() = default;

const std::vector<Column>& ModelVersion::columns() const { return parts_->inputs.columns(); }
const std::string& ModelVersion::id() const { return parts_->id; }

std::string_view ModelVersion::output() const {
  return parts_->scorer.objective() == Objective::kBinary ? "probability" : "prediction";
}

std::optional<std::size_t> ModelVersion::find(std::string_view name) const {
  return parts_->inputs.find(name);
}

float ModelVersion::predict(std::span<const Field> record) const {
  std::vector<Cell> cells(columns().size());
  std::vector<bool> is_given(cells.size());
  for (const Field& field : record) {
    const std::optional<std::size_t> column = find(field.name);
    if (!column) continue;
    if (is_given[*column]) throw InputError(columns()[*column].name, {}, "is given twice");
    is_given[*column] = true;
    cells[*column] = field.cell;
  }
  for (std::size_t c = 0; c < cells.size(); ++c) {
    if (!is_given[c])
      throw InputError(columns()[c].name, {}, "is absent; give null for a missing value");
  }
  return predict(cells);
}

float ModelVersion::predict(std::span<const Cell> record) const {
  const MatrixView<const Cell> records = {record.data(), 1, record.size()};
  check_shape("predict", "the record", records, 1, columns().size());
  float score = 0;
  parts_->score_range(records, {0, 1, false}, {&score, 1}, {});
  return score;
}

void ModelVersion::predict(MatrixView<const Cell> records, std::span<float> scores,
                           std::span<IdCounts> counts) const {
  check_shape("predict", "the records", records, scores.size(), columns().size());
  parts_->score_all(records, scores, counts);
}

void ModelVersion::predict(std::span<const ColumnCells> columns, std::span<float> scores,
                           std::span<IdCounts> counts) const {
  const std::vector<Column>& wanted = parts_->inputs.columns();
  if (columns.size() != wanted.size())
    fail("predict", "the model has ", wanted.size(), " columns, not ", columns.size());
  for (std::size_t c = 0; c < columns.size(); ++c) {
    if (const std::size_t cells = cell_count(columns[c]); cells != scores.size()) {
      throw InputError(wanted[c].name, {},
                       "has " + std::to_string(cells) + " cells, but there are " +
                           std::to_string(scores.size()) + " records");
    }
  }
  parts_->score_all(columns, scores, counts);
}

Model::Model(const std::filesystem::path& directory, bool verify)
    : Follower(
          directory,
          [](const std::shared_ptr<const Export>& source) {
            return std::make_shared<const ModelVersion>(source);
          },
          verify) {}

}  // namespace keyrow::serve
