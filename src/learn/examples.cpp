#include "learn/examples.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "base/random.h"

namespace keyrow::learn {
namespace {

constexpr std::size_t kMaxItems = std::numeric_limits<std::int32_t>::max();
// Its square, and the sum of very many, are finite.
constexpr float kMaxMagnitude = 1e15F;

// The position of the first such value, or the size.
template <class Predicate>
std::size_t first_bad(std::span<const float> values, const Predicate& is_bad) {
  unsigned any = 0;  // A loop with no early exit is vectorized.
  for (const float value : values) any |= is_bad(value) ? 1 : 0;
  return any == 0 ? values.size() : std::ranges::find_if(values, is_bad) - values.begin();
}

}  // namespace

CheckedExamples::CheckedExamples(const char* operation, const Examples& examples,
                                 const CountNetOptions& options, bool labelled)
    : view_(examples) {
  const std::vector<std::string>& names = options.columns.numbers;
  if (size() > kMaxItems || view_.keys.size() > kMaxItems) {
    fail(operation, "one call takes at most ", kMaxItems, " rows and as many ids");
  }
  if (view_.numbers.columns != names.size()) {
    fail(operation, "there are ", view_.numbers.columns, " columns of numbers, and the model has ",
         names.size());
  }
  for (std::size_t row = 0; !names.empty() && row < size(); ++row) {
    const auto is_infinite = [](float value) { return std::isinf(value); };
    const std::span values(view_.numbers.data + row * view_.numbers.stride, names.size());
    if (const std::size_t bad = first_bad(values, is_infinite); bad < names.size()) {
      fail(operation, "'", names[bad], "' = ", values[bad], " in row ", row, " must be finite");
    }
  }
  check_cells(operation, options.columns.ids.size());
  if (labelled) {
    check_labels(operation, options.objective);
  } else {
    view_.labels = view_.weights = {};
  }
}

void CheckedExamples::check_cells(const char* operation, std::size_t columns) {
  const std::span<const std::int32_t> lengths = view_.lengths;
  view_.lengths = {};
  has_bags_.resize(columns);
  std::size_t ids = columns * size();
  if (!lengths.empty()) {
    if (lengths.size() != ids) {
      fail(operation, "there are ", lengths.size(), " lengths for ", ids, " cells");
    }
    for (std::size_t column = 0; column < columns; ++column) {
      std::int32_t differing = 0;
      for (const std::int32_t length : lengths.subspan(column * size(), size())) {
        differing |= length ^ 1;
      }
      has_bags_[column] = differing != 0 ? 1 : 0;
    }
  }
  if (std::ranges::count(has_bags_, 1) > 0) {
    starts_.resize(lengths.size() + 1);
    ids = 0;
    for (std::size_t i = 0; i < lengths.size(); ++i) {
      if (lengths[i] < 0) fail(operation, "lengths[", i, "] = ", lengths[i], " is negative");
      ids += lengths[i];
      starts_[i + 1] = static_cast<std::uint32_t>(ids);
    }
  }
  if (ids != view_.keys.size()) {
    fail(operation, "there are ", view_.keys.size(), " keys for cells that hold ", ids);
  }
}

void CheckedExamples::check_labels(const char* operation, Objective objective) const {
  const auto check = [&](const char* name, std::span<const float> values, float low, float high) {
    if (values.size() != size()) {
      fail(operation, "there are ", values.size(), " ", name, "s for ", size(), " rows");
    }
    const auto is_outside = [=](float value) { return !(value >= low && value <= high); };
    if (const std::size_t bad = first_bad(values, is_outside); bad < size()) {
      fail(operation, "the ", name, " ", values[bad], " of row ", bad, " must lie in [",
           low == -kMaxMagnitude ? "-1e15" : "0", ", ", high == kMaxMagnitude ? "1e15" : "1", "]");
    }
  };
  const bool binary = objective == Objective::kBinary;
  check("label", view_.labels, binary ? 0 : -kMaxMagnitude, binary ? 1 : kMaxMagnitude);
  if (!view_.weights.empty()) check("weight", view_.weights, 0, kMaxMagnitude);
}

void CheckedExamples::copy() {
  const std::size_t columns = view_.numbers.columns;
  copied_keys_.assign(view_.keys.begin(), view_.keys.end());
  view_.keys = copied_keys_;
  copied_floats_.resize(size() * columns + view_.labels.size() + view_.weights.size());
  float* next = copied_floats_.data();
  for (std::size_t row = 0; columns > 0 && row < size(); ++row) {
    next = std::copy_n(view_.numbers.data + row * view_.numbers.stride, columns, next);
  }
  view_.numbers = {copied_floats_.data(), size(), columns};
  for (std::span<const float>* values : {&view_.labels, &view_.weights}) {
    std::ranges::copy(*values, next);
    *values = {next, values->size()};
    next += values->size();
  }
}

std::uint64_t CheckedExamples::fingerprint() const {
  std::uint64_t sum = size();
  std::uint64_t position = 0;
  const auto add = [&](std::uint64_t bits) { sum += derive(bits, position++); };
  for (const Key key : view_.keys) add(key);
  for (const std::uint32_t start : starts_) add(start);
  for (std::size_t row = 0; row < size(); ++row) {
    add(std::bit_cast<std::uint32_t>(label(row)));
    add(std::bit_cast<std::uint32_t>(weight(row)));
    for (std::size_t column = 0; column < view_.numbers.columns; ++column) {
      add(std::bit_cast<std::uint32_t>(number(column, row)));
    }
  }
  return sum >> 16;
}

std::vector<std::uint32_t> all_rows(std::size_t count) {
  std::vector<std::uint32_t> rows(count);
  std::iota(rows.begin(), rows.end(), 0U);
  return rows;
}

}  // namespace keyrow::learn
