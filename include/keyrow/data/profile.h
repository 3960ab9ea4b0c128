// Statistics of a column, in bounded memory. They decide whether it holds ids, numbers or labels.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "keyrow/data/column.h"

namespace keyrow::data {

// A uniform sample of a column's distinct values, each with its exact count. It holds those whose
// hash is below a bound, which halves whenever they are too many or too long. So the sample does
// not depend on the order of the rows, nor on how they were cut into blocks.
class DistinctSample {
 public:
  explicit DistinctSample(std::size_t capacity) : capacity_(capacity) {}

  void merge(const DistinctSample& other);

  // An estimate of the number of distinct values, exact while all of them fit the sample.
  double distinct() const { return std::ldexp(static_cast<double>(entries_.size()), halvings_); }
  // The sampled values with their counts, in the order of their hashes.
  std::vector<std::pair<std::string, std::size_t>> examples() const;

 private:
  friend struct Profile;

  struct Entry {
    std::string text;  // The first of the value's spellings.
    std::size_t count = 0;
    std::size_t block = 0;  // Where that spelling is.
  };

  // `text()` is called only for a spelling that joins the sample.
  template <class Text>
  void add(std::uint64_t hash, std::size_t count, std::size_t block, const Text& text);
  void halve();

  std::size_t capacity_;
  int halvings_ = 0;
  std::size_t bytes_ = 0;
  std::unordered_map<std::uint64_t, Entry> entries_;
};

// The finite numbers of a column, in their order.
struct NumberRange {
  std::size_t count = 0;
  double min = INFINITY;
  double max = -INFINITY;
  double first = 0;
  double last = 0;
  bool ascends = true;
  bool counts_up = true;  // Each is one more than the one before.

  void append(const NumberRange& next);
};

// Counts of the cells that are not missing.
struct Profile {
  // The sample holds at most `capacity` distinct values.
  explicit Profile(std::size_t capacity) : sample(capacity) {}
  // An empty profile for a block of rows, which another thread can fill before a merge(). It skips
  // at once the values that the merge would drop from the sample. Later rows have a higher `block`.
  Profile for_block(std::size_t block) const;

  // For another process of the same build. unpacked() throws if its bytes are cut short.
  std::string packed() const;
  static Profile unpacked(std::string_view bytes);

  void add(const Column& column);
  // Only `numbers` depends on the order of the merges: it takes `next` for the rows that follow.
  void merge(const Profile& next);
  // The median of the numbers' absolute values, to within 50%.
  double median() const;

  std::size_t cells = 0;
  std::size_t marks = 0;      // Such as NA or ?: missing as numbers, but not as ids.
  std::size_t words = 0;      // Neither numbers nor marks.
  std::size_t fractions = 0;  // Not whole; or ambiguous, such as 1,234.
  std::size_t padded = 0;     // Numbers with a leading zero.
  std::size_t rounded = 0;    // Would be ids that have lost digits.
  NumberRange numbers;
  std::array<std::size_t, 65> bit_widths = {};  // A histogram of the numbers' sizes in bits.
  DistinctSample sample;

 private:
  template <class AnyCells>
  void add_cell(const CellRules& rules, const AnyCells& column, std::size_t i);
  // Calls `visit` with each member that is plain data.
  template <class Self, class Visit>
  static void for_each_count(Self& profile, const Visit& visit);

  std::size_t block_ = 0;
};

}  // namespace keyrow::data
