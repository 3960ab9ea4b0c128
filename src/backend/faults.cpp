#include "backend/faults.h"

#include <cmath>

#include "base/error.h"

namespace keyrow {

void report(const BagFault& fault, const char* note) {
  using Kind = BagFault::Kind;
  const auto [kind, at, value, bound] = fault;
  switch (kind) {
    case Kind::kNegativeLength:
      fail("lookup", "lengths[", at, "] = ", value, " is negative", note);
    case Kind::kLongLength:
      fail("lookup", "lengths[", at, "] = ", value, " is more than the number of ids, ", bound,
           note);
    case Kind::kWrongTotal:
      fail("lookup", "the lengths add up to ", value, ", which is not the number of ids, ", bound,
           note);
    case Kind::kNoOffsets:
      fail("lookup", "there are ", bound, " ids but no offsets", note);
    case Kind::kFirstOffset:
      fail("lookup", "offsets[0] = ", value, " must be 0", note);
    case Kind::kFallingOffset:
      fail("lookup", "offsets[", at, "] = ", value, " is less than offsets[", at - 1, "] = ", bound,
           note);
    case Kind::kLastOffset:
    case Kind::kLastStart:
      fail("lookup", "the last offset, offsets[", at, "] = ", value,
           kind == Kind::kLastStart ? ", is more than" : ", is not", " the number of ids, ", bound,
           note);
    case Kind::kIdsPerInput:
      break;
  }
  fail("lookup", "the bags do not hold the stated number of ids for each input", note);
}

void report_bad_index(std::int64_t index, std::size_t position, std::size_t rows,
                      const char* note) {
  fail<std::out_of_range>("gather", "index ", index, ", at flat position ", position,
                          ", is outside [0, ", rows, ")", note);
}

void report_bad_value(Key key, std::size_t column, float value, RowType dtype) {
  if (!std::isfinite(value)) {
    fail("set", "column ", column, " of key ", key, " is ", value,
         ", and rows must be finite; replace the value or leave the key out");
  }
  fail("set", "column ", column, " of key ", key, " is ", value, ", which overflows ",
       dtype == RowType::kFloat16 ? "float16" : "bfloat16", "; scale it down or use float32 rows");
}

}  // namespace keyrow
