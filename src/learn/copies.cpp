#include "learn/copies.h"

#include <bit>
#include <unordered_map>

#include "base/random.h"

namespace keyrow::learn {
namespace {

constexpr std::size_t kMinCopies = 20;
// At most one in so many repeated rows may have another label than the first of its kind.
constexpr std::size_t kCopiesPerConflict = 100;
// Were the columns independent, fewer rows than this would have a copy's values by chance.
constexpr double kMaxExpectedRows = 0.1;

// The id columns come first.
std::uint64_t cell_hash(const CheckedExamples& examples, const ColumnNames& columns,
                        std::size_t column, std::size_t row) {
  if (column >= columns.ids.size()) {
    return std::bit_cast<std::uint32_t>(examples.number(column - columns.ids.size(), row));
  }
  std::uint64_t hash = 0;
  for (const Key key : examples.cell(column, row)) hash = mix64(hash + 1) + key;
  return hash;
}

// For each row, the first that has the same cells.
std::vector<std::uint32_t> first_equal_rows(const CheckedExamples& examples,
                                            const ColumnNames& columns) {
  std::vector<std::uint64_t> hashes(examples.size());
  for (std::size_t column = 0; column < columns.ids.size() + columns.numbers.size(); ++column) {
    for (std::size_t row = 0; row < hashes.size(); ++row) {
      hashes[row] = mix64(hashes[row] + 1) + cell_hash(examples, columns, column, row);
    }
  }
  std::unordered_map<std::uint64_t, std::uint32_t> rows(hashes.size());
  std::vector<std::uint32_t> first(hashes.size());
  for (std::uint32_t row = 0; row < hashes.size(); ++row) {
    first[row] = rows.try_emplace(hashes[row], row).first->second;
  }
  return first;
}

// For each distinct row, how many would have its values if the columns were independent.
std::vector<double> expected_rows(const CheckedExamples& examples, const ColumnNames& columns,
                                  const std::vector<std::uint32_t>& distinct) {
  const auto count = static_cast<double>(distinct.size());
  std::vector<double> expected(examples.size(), count);
  for (std::size_t column = 0; column < columns.ids.size() + columns.numbers.size(); ++column) {
    std::unordered_map<std::uint64_t, std::uint32_t> uses;
    for (const std::uint32_t row : distinct) ++uses[cell_hash(examples, columns, column, row)];
    for (const std::uint32_t row : distinct) {
      expected[row] *= uses[cell_hash(examples, columns, column, row)] / count;
    }
  }
  return expected;
}

}  // namespace

std::optional<std::vector<float>> merged_weights(const CheckedExamples& examples,
                                                 const ColumnNames& columns) {
  const std::vector<std::uint32_t> first = first_equal_rows(examples, columns);
  std::vector<std::uint32_t> distinct;
  std::size_t conflicts = 0;
  for (std::uint32_t row = 0; row < first.size(); ++row) {
    if (first[row] == row) distinct.push_back(row);
    conflicts += examples.label(first[row]) != examples.label(row) ? 1 : 0;
  }
  const std::size_t repeats = first.size() - distinct.size();
  if (repeats < kMinCopies || conflicts * kCopiesPerConflict > repeats) return std::nullopt;

  const std::vector<double> expected = expected_rows(examples, columns, distinct);
  std::vector<float> weights(first.size());
  std::size_t copies = 0;
  for (std::size_t row = 0; row < first.size(); ++row) {
    const bool is_copy = first[row] != row && expected[first[row]] < kMaxExpectedRows &&
                         examples.label(first[row]) == examples.label(row);
    weights[is_copy ? first[row] : row] += examples.weight(row);
    copies += is_copy ? 1 : 0;
  }
  if (copies < kMinCopies) return std::nullopt;
  return weights;
}

}  // namespace keyrow::learn
