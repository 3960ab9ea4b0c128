// What is wrong with offsets, lengths, indices or values, in the same words on every device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/inline.h"
#include "keyrow/batch.h"
#include "keyrow/options.h"

namespace keyrow {

struct BagFault {
  enum class Kind : std::uint8_t {
    kNegativeLength,
    kLongLength,
    kWrongTotal,
    kNoOffsets,
    kFirstOffset,
    kFallingOffset,
    kLastOffset,
    kLastStart,
    kIdsPerInput,  // The bags are valid, but do not match ids_per_input.
  };

  Kind kind;
  std::size_t position;
  std::int64_t value;
  std::int64_t bound;  // The number of ids, or the offset before.
};

// The first fault of bags that are known to have one. `bags[i]` gives an int64.
template <class Values>
KEYROW_INLINE BagFault first_fault(const Values& bags, std::size_t size, BagFormat format,
                                   std::int64_t ids) {
  using Kind = BagFault::Kind;
  if (format == BagFormat::kLengths) {
    std::int64_t total = 0;
    for (std::size_t i = 0; i < size; ++i) {
      const std::int64_t length = bags[i];
      if (length < 0) return {Kind::kNegativeLength, i, length, ids};
      if (length > ids) return {Kind::kLongLength, i, length, ids};
      total += length;
    }
    return {total != ids ? Kind::kWrongTotal : Kind::kIdsPerInput, 0, total, ids};
  }
  if (size == 0) return {Kind::kNoOffsets, 0, 0, ids};
  if (bags[0] != 0) return {Kind::kFirstOffset, 0, bags[0], ids};
  for (std::size_t i = 1; i < size; ++i) {
    if (bags[i] < bags[i - 1]) return {Kind::kFallingOffset, i, bags[i], bags[i - 1]};
  }
  const std::int64_t last = bags[size - 1];
  if (format == BagFormat::kStarts) {
    return {last > ids ? Kind::kLastStart : Kind::kIdsPerInput, size - 1, last, ids};
  }
  return {last != ids ? Kind::kLastOffset : Kind::kIdsPerInput, size - 1, last, ids};
}

// Throws std::invalid_argument. `note` ends the message.
[[noreturn]] void report(const BagFault& fault, const char* note = "");

// Throws std::out_of_range.
[[noreturn]] void report_bad_index(std::int64_t index, std::size_t position, std::size_t rows,
                                   const char* note = "");

// Whether a value is finite, also once it is rounded to the nearest of the row type.
KEYROW_INLINE bool stays_finite(float value, RowType dtype) {
  // The least magnitudes that round to infinity.
  const std::uint32_t overflow = dtype == RowType::kFloat32   ? 0x7f800000U
                                 : dtype == RowType::kFloat16 ? 0x477ff000U
                                                              : 0x7f7f8000U;
  return (__builtin_bit_cast(std::uint32_t, value) & 0x7fffffffU) < overflow;
}

// Throws std::invalid_argument, for a value that does not stay finite.
[[noreturn]] void report_bad_value(Key key, std::size_t column, float value, RowType dtype);

}  // namespace keyrow
