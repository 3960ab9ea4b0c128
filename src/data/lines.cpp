#include "data/lines.h"

#include <algorithm>

namespace keyrow::data {

LineCounts scan_lines(std::string_view text, std::size_t fields, std::size_t most_rows) {
  LineCounts counts;
  while (counts.bytes < text.size()) {
    const std::size_t end = std::min(text.find('\n', counts.bytes), text.size());
    std::string_view line = text.substr(counts.bytes, end - counts.bytes);
    while (line.ends_with('\r')) line.remove_suffix(1);
    if (!line.empty()) {
      if (counts.rows == most_rows) break;
      unsigned tabs = 0;
      for (const char c : line) tabs += c == '\t' ? 1 : 0;
      counts.broken = tabs + 1 != fields || line.find('\r') != std::string_view::npos;
      if (counts.broken) break;
      ++counts.rows;
      counts.odd_labels |= !line.starts_with("0\t") && !line.starts_with("1\t");
      const std::size_t first = line.find_first_not_of(' ');
      counts.clicks += first != std::string_view::npos && line[first] == '1' ? 1 : 0;
    }
    ++counts.lines;
    counts.bytes = std::min(end + 1, text.size());
  }
  return counts;
}

}  // namespace keyrow::data
