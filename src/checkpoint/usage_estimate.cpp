#include "checkpoint/usage_estimate.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "checkpoint/file_checker.h"
#include "checkpoint/row_conversion.h"
#include "checkpoint/tensor_file.h"

namespace keyrow::checkpoint {
namespace {

constexpr std::uint64_t kSampleRows = 1024;
constexpr double kMaxCount = 1e12;

}  // namespace

bool UsageEstimate::is_possible(const Directory& directory, const TableRecord& record) {
  return record.optimizer && std::ranges::all_of(record.parts, [&](const Part& part) {
           return !part.state || is_present(directory, *part.state);
         });
}

UsageEstimate::UsageEstimate(const Directory& directory, const TableRecord& record,
                             const TableOptions& options, bool rows_hold_counts)
    : optimizer_(record.optimizer.value()),
      dtype_(record.options.dtype),
      dim_(options.dim),
      row_bytes_(dim_ * element_bytes(dtype_)),
      oldest_age_(std::min(static_cast<double>(optimizer_.steps), kMaxCount)),
      rows_hold_counts_(rows_hold_counts) {
  // An estimated age must not make a row expire in the first step.
  if (options.ttl_steps)
    oldest_age_ = std::min(oldest_age_, static_cast<double>(*options.ttl_steps) / 2);
  const auto rows_in = [](const Part& item) {
    return item.kind == PartKind::kRows ? item.count : 0;
  };
  const auto part = std::ranges::max_element(record.parts, {}, rows_in);
  if (part == record.parts.end()) return;
  const TensorReader file(directory, part->file);
  std::optional<TensorReader> state_file;
  if (part->state) state_file.emplace(directory, *part->state);
  std::vector<std::byte> row(row_bytes_);
  std::vector<float> state(optimizer_.width);
  std::array<std::vector<double>, 2> samples;
  for (std::uint64_t i = 0; i < rows_in(*part); i += 1 + part->count / kSampleRows) {
    file.read(file.tensor("rows"), i * row_bytes_, chars_of(std::span(row)));
    if (state_file) {
      state_file->read(state_file->tensor("state"), i * state.size() * sizeof(float),
                       chars_of(std::span(state)));
    }
    const Measures measures = measure(row.data(), state);
    for (std::size_t m = 0; m < measures.size(); ++m) {
      if (measures[m] > 0) samples[m].push_back(measures[m]);
    }
  }
  for (std::size_t m = 0; m < samples.size(); ++m) {
    std::ranges::sort(samples[m]);
    if (!samples[m].empty()) medians_[m] = samples[m][samples[m].size() / 2];
  }
}

UsageEstimate::Measures UsageEstimate::measure(const std::byte* row,
                                               std::span<const float> state) const {
  Measures sums = {};
  for (std::size_t i = 0; i < dim_; ++i) {
    const double value = element_at(row, i, dtype_);
    sums[0] += value * value;
  }
  // Adam and FTRL have a first moment before the squares.
  for (const float value : state.size() > dim_ ? state.subspan(dim_, dim_) : state)
    sums[1] += value - optimizer_.initial;
  for (double& sum : sums) sum = std::isfinite(sum) ? std::max(sum, 0.0) : 0;
  return sums;
}

void UsageEstimate::fill(std::span<const Key> keys, const std::byte* rows,
                         std::span<const float> state, std::span<KeyUsage> usage) const {
  const std::size_t width = optimizer_.width;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const Measures item = measure(rows + i * row_bytes_, state.subspan(i * width, width));
    const double estimate = rows_hold_counts_ ? element_at(rows + i * row_bytes_, 0, dtype_)
                                              : (item[0] / medians_[0] + item[1] / medians_[1]) / 2;
    const double uses = estimate > 0 ? std::min(estimate, kMaxCount) : 0;
    // Of n uses at random steps, the last lies about 1 / (n + 1) of all steps back.
    usage[i] = {keys[i], static_cast<std::int64_t>(std::ceil(uses)),
                static_cast<std::int64_t>(oldest_age_ / (uses + 1))};
  }
}

}  // namespace keyrow::checkpoint
