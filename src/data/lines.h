// The quick first pass over a raw log: it counts rows and clicks without parsing cells.
#pragma once

#include <cstddef>
#include <limits>
#include <string_view>

namespace keyrow::data {

struct LineCounts {
  std::size_t lines = 0;  // Blank ones included.
  std::size_t rows = 0;
  std::size_t clicks = 0;   // Rows that start with a 1.
  std::size_t bytes = 0;    // Where the scan stopped.
  bool broken = false;      // It stopped before a line that is not `fields` tab-separated cells.
  bool odd_labels = false;  // Some label is not simply 0 or 1, and may be wrong.
};

// Scans whole lines, which end in LF or CRLF, and stops before row number `most_rows` from 0.
LineCounts scan_lines(std::string_view text, std::size_t fields,
                      std::size_t most_rows = std::numeric_limits<std::size_t>::max());

}  // namespace keyrow::data
