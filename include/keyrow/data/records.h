// Finds where the records of delimited text end, so that a parser gets complete, valid ones only,
// and each row's line is known. It reads no cell.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace keyrow::data {

enum class Quoting : std::uint8_t {
  kNone,
  kStrict,  // A cell may be in double quotes, and then hold anything.
  kUnsure,  // The same, unless a line makes more sense with its quotes as text.
};

struct RecordShape {
  char separator;
  Quoting quoting;
  bool keeps_empty_rows;  // A row of empty cells counts if it has all its separators.
  std::size_t fields;     // In each record.
  std::string header;     // A line like this one is no row. May be empty.
  std::size_t max_bytes;  // Of one record.
};

struct BrokenRecord {
  enum class Fault : std::uint8_t { kFields, kQuote, kLength };

  Fault fault;
  std::size_t line;
  std::size_t fields;  // Up to the fault.
};

// Lines count from 0, and end in LF, CRLF or CR.
struct Records {
  std::size_t bytes = 0;  // Consumed. Pass the rest again, with the text that follows.
  std::size_t lines = 0;
  std::vector<std::uint32_t> row_lines;
  std::vector<BrokenRecord> broken;  // Each takes one line. One that is too long ends the scan.
  // The valid rows as standard CSV, unless the input is that already.
  std::optional<std::string> rows;
  // Where each row starts in `rows`, or else in the input; and then where the last one ends.
  std::vector<std::int64_t> row_offsets;
};

// Lines with nothing but separators and white space are no rows, unless the shape keeps them.
// `is_last` says that the file ends with this text.
Records scan_records(std::string_view text, const RecordShape& shape, bool is_last);

// The text from each of `starts` up to its place in `ends`, end to end. Throws unless all are in
// it.
std::string take_records(std::string_view text, std::span<const std::int64_t> starts,
                         std::span<const std::int64_t> ends);

}  // namespace keyrow::data
