#include "serve/id_rows.h"

#include <algorithm>
#include <numeric>

#include "learn/vectors.h"

namespace keyrow::serve {

void IdRows::start(std::span<const ExportedTable* const> tables, std::span<const IdCells> columns) {
  tables_ = tables;
  columns_ = columns;
  column_ = id_ = sample_ = sample_start_ = 0;
}

// Notes the sample of each of the column's next `count` ids.
void IdRows::note_samples(const IdCells& cells, std::size_t count) {
  std::uint8_t* samples = &samples_[size_];
  if (cells.lengths == nullptr) {
    std::iota(samples, samples + count, static_cast<std::uint8_t>(id_));
    return;
  }
  std::size_t sample = sample_;
  std::size_t end = sample_start_;
  for (std::size_t done = 0, first = id_; done < count; ++sample) {
    end += cells.lengths[sample];
    const std::size_t next = std::min(end - first, count);
    samples[done] = static_cast<std::uint8_t>(sample);  // Also for an empty cell, to save a branch.
    if (next > done + 1) std::fill(samples + done, samples + next, samples[done]);
    done = next;
  }
  sample_ = sample - 1;  // Its bag may go on in the next piece.
  sample_start_ = end - cells.lengths[sample_];
}

bool IdRows::next() {
  constexpr std::size_t kPieceFloats = 8192;
  constexpr std::size_t kMinLookup = 8;  // Fewer ids are read together with other columns'.
  if (column_ == columns_.size()) return false;
  const std::size_t width = tables_[0]->dim();
  const std::size_t capacity = std::clamp(kPieceFloats / width, kMinLookup, kMaxPiece);
  float* values = room_in(values_, capacity * width);
  size_ = 0;
  runs_.clear();
  requests_.clear();
  request_flags_.clear();
  while (column_ < columns_.size() && size_ < capacity) {
    const IdCells& cells = columns_[column_];
    const std::span keys =
        cells.keys.subspan(id_, std::min(cells.keys.size() - id_, capacity - size_));
    if (keys.size() >= kMinLookup) {
      tables_[column_]->lookup(keys, {values + size_ * width, keys.size(), width},
                               {&found_[size_], keys.size()});
    } else {
      for (std::size_t i = 0; i < keys.size(); ++i) {
        requests_.push_back({tables_[column_], keys[i], values + (size_ + i) * width});
        request_flags_.push_back(&found_[size_ + i]);
      }
    }
    if (!keys.empty()) note_samples(cells, keys.size());
    runs_.push_back({column_, size_, size_ + keys.size()});
    size_ += keys.size();
    id_ += keys.size();
    if (id_ == cells.keys.size()) {
      ++column_;
      id_ = sample_ = sample_start_ = 0;
    }
  }
  read_rows(requests_);
  for (std::size_t i = 0; i < requests_.size(); ++i) *request_flags_[i] = requests_[i].found;
  return true;
}

void IdRows::add(MatrixView<const float> values, MatrixView<float> sums,
                 const float* factors) const {
  learn::with_width(values.columns, [&](auto width) {
    for (const Run& run : runs_) {
      for (std::size_t id = run.begin; id < run.end; ++id) {
        const float* __restrict from = values.data + id * values.stride;
        float* __restrict to = sums.data + samples_[id] * sums.stride + run.column * width;
        const float factor = factors != nullptr ? factors[id] : 1;
        for (std::size_t i = 0; i < width; ++i) to[i] += from[i] * factor;
      }
    }
  });
}

void IdRows::take_means(MatrixView<float> sums) const {
  for (std::size_t column = 0; column < columns_.size(); ++column) {
    const std::int32_t* lengths = columns_[column].lengths;
    if (lengths == nullptr || tables_[column]->spec().pooling != Pooling::kMean) continue;
    for (std::size_t sample = 0; sample < sums.rows; ++sample) {
      if (lengths[sample] <= 1) continue;
      const std::size_t width = sums.columns / columns_.size();
      float* cell = sums.data + sample * sums.stride + column * width;
      for (std::size_t i = 0; i < width; ++i) cell[i] /= static_cast<float>(lengths[sample]);
    }
  }
}

}  // namespace keyrow::serve
