#include "keyrow/data/records.h"

#include <algorithm>

#include "base/error.h"

namespace keyrow::data {
namespace {

using Fault = BrokenRecord::Fault;

// The next place of a character, which is searched for again only once it has been passed.
class Finder {
 public:
  Finder(std::string_view text, char wanted) : text_(text), wanted_(wanted), place_(search(0)) {}

  // `from` never falls. The text's size stands for "nowhere".
  std::size_t next(std::size_t from) { return place_ < from ? place_ = search(from) : place_; }

 private:
  std::size_t search(std::size_t from) const {
    return std::min(text_.find(wanted_, from), text_.size());
  }

  std::string_view text_;
  char wanted_;
  std::size_t place_;
};

struct Extent {
  std::size_t end;  // Before the line's ending.
  std::size_t fields = 1;
  std::size_t inner_lines = 0;
  bool bad_quote = false;
  std::vector<std::string_view> gaps = {};  // Spaces before a quote, which the parser must not see.
};

bool ends_line(char c) { return c == '\n' || c == '\r'; }

// The spaces at `at`, if a cell in quotes follows them and ends on this line.
std::string_view gap_before_quote(std::string_view text, std::size_t at, char separator) {
  const std::size_t open = text.find_first_not_of(' ', at);
  if (separator == ' ' || separator == '\t' || open == at || open >= text.size() ||
      text[open] != '"')
    return {};
  std::size_t close = open;
  do {
    close = text.find_first_of("\"\r\n", close + 1);
    if (close >= text.size() || text[close] != '"') return {};
  } while (++close < text.size() && text[close] == '"');
  const std::size_t next = text.find_first_not_of(' ', close);
  const bool ends_cell = next >= text.size() || text[next] == separator || ends_line(text[next]);
  return ends_cell ? text.substr(at, open - at) : std::string_view();
}

Extent quoted_extent(std::string_view text, std::size_t at, char separator) {
  Extent extent = {};
  for (;; ++at, ++extent.fields) {
    if (const std::string_view gap = gap_before_quote(text, at, separator); !gap.empty()) {
      extent.gaps.push_back(gap);
      at += gap.size();
    }
    if (at < text.size() && text[at] == '"') {
      do {
        const std::size_t close = std::min(text.find('"', ++at), text.size());
        for (; at < close; ++at) {
          extent.inner_lines +=
              text[at] == '\n' || (text[at] == '\r' && !text.substr(at).starts_with("\r\n")) ? 1
                                                                                             : 0;
        }
        if (close == text.size()) return {close, extent.fields, 0, true};
      } while (++at < text.size() && text[at] == '"');
      while (at < text.size() && text[at] == ' ' && separator != ' ') ++at;
      if (at < text.size() && text[at] != separator && !ends_line(text[at]))
        return {at, extent.fields, 0, true};
    }
    while (at < text.size() && text[at] != separator && !ends_line(text[at])) ++at;
    if (at == text.size() || text[at] != separator) break;
  }
  extent.end = at;
  return extent;
}

std::size_t count_of(std::string_view text, char wanted) {
  std::size_t total = 0;
  for (; !text.empty(); text.remove_prefix(std::min<std::size_t>(text.size(), 240))) {
    std::uint8_t count = 0;  // Byte counters vectorize best; 240 cannot overflow one.
    for (const char c : text.substr(0, 240)) count += c == wanted ? 1 : 0;
    total += count;
  }
  return total;
}

// Whether a line's quotes are plain text. They are if it has the right number of fields without
// them, and as quotes they are malformed or would swallow a next line that is complete too.
bool has_quotes_as_text(std::string_view rest, std::string_view line, const Extent& extent,
                        const RecordShape& shape) {
  const auto is_complete = [&](std::string_view candidate) {
    return count_of(candidate, shape.separator) + 1 == shape.fields;
  };
  if (shape.quoting != Quoting::kUnsure || !is_complete(line)) return false;
  if (extent.bad_quote || extent.fields != shape.fields) return true;
  if (extent.inner_lines == 0) return false;
  rest.remove_prefix(std::min(rest.find_first_not_of("\r\n", line.size()), rest.size()));
  return is_complete(rest.substr(0, rest.find_first_of("\r\n")));
}

void append_in_quotes(std::string& rows, std::string_view line, char separator) {
  rows += '"';
  for (const char c : line) {
    if (c == '"' || c == separator) rows += '"';
    rows += c;
    if (c == separator) rows += '"';
  }
  rows += "\"\n";
}

void append_without(std::string& rows, std::string_view record,
                    const std::vector<std::string_view>& gaps) {
  const char* from = record.data();
  for (const std::string_view gap : gaps) {
    rows.append(from, gap.data());
    from = gap.data() + gap.size();
  }
  rows.append(from, record.data() + record.size());
}

// Spark and R write \" for a quote in a quoted cell. If the record at the start of `text` is valid
// when read so, this gives its extent and its standard form.
std::optional<Extent> escaped_extent(std::string_view text, const RecordShape& shape,
                                     std::string& standard) {
  text = text.substr(0, shape.max_bytes);
  standard.clear();
  Extent extent = {};
  std::size_t& at = extent.end;
  const auto ends_cell = [&] {
    return at == text.size() || text[at] == shape.separator || ends_line(text[at]);
  };
  for (;; standard += text[at++], ++extent.fields) {
    if (at < text.size() && text[at] == '"') {
      for (standard += text[at++]; at < text.size() && text[at] != '"'; standard += text[at++]) {
        if (text.substr(at).starts_with("\\\"")) standard += '"';
        if (text.substr(at).starts_with("\\\"") || text.substr(at).starts_with("\\\\")) ++at;
        extent.inner_lines += text[at] == '\n' ? 1 : 0;
      }
      if (at == text.size()) return std::nullopt;
      standard += text[at++];
      if (!ends_cell()) return std::nullopt;
    }
    while (!ends_cell()) standard += text[at++];
    if (at == text.size() || text[at] != shape.separator) break;
  }
  standard += '\n';
  return extent.fields == shape.fields ? std::optional(extent) : std::nullopt;
}

bool is_filler(std::string_view line, const RecordShape& shape, bool is_valid) {
  const auto is_blank = [&](char c) {
    return c == shape.separator || c == ' ' || c == '\t' || c == '\x1a';
  };
  if (std::ranges::all_of(line, is_blank))
    return !(shape.keeps_empty_rows && is_valid && shape.fields > 1);
  return (line.starts_with("\xef\xbb\xbf") ? line.substr(3) : line) == shape.header;
}

}  // namespace

Records scan_records(std::string_view text, const RecordShape& shape, bool is_last) {
  Records records;
  std::string unescaped;
  Finder feeds(text, '\n');
  Finder returns(text, '\r');
  Finder quotes(text, '"');
  // A carriage return at the very end may yet get its line feed.
  const auto is_open = [&](std::size_t end) { return !is_last && end + 1 >= text.size(); };
  const auto next_offset = [&] {
    return static_cast<std::int64_t>(records.rows ? records.rows->size() : records.bytes);
  };
  for (std::size_t& at = records.bytes; at < text.size(); ++records.lines) {
    const std::size_t line_end = std::min(feeds.next(at), returns.next(at));
    const std::string_view line = text.substr(at, line_end - at);
    if (line.size() > shape.max_bytes) {
      records.broken.push_back({Fault::kLength, records.lines, 1});
      break;
    }
    Extent extent = shape.quoting != Quoting::kNone && quotes.next(at) < line_end
                        ? quoted_extent(text, at, shape.separator)
                        : Extent{line_end, count_of(line, shape.separator) + 1};
    bool is_escaped = false;
    const bool is_doubtful =
        extent.bad_quote || extent.fields != shape.fields || extent.inner_lines > 0;
    if (is_doubtful && shape.quoting != Quoting::kNone &&
        text.substr(at, extent.end - at).find("\\\"") != std::string_view::npos) {
      const std::optional<Extent> other = escaped_extent(text.substr(at), shape, unescaped);
      is_escaped = other && (extent.bad_quote || extent.fields != shape.fields ||
                             other->inner_lines < extent.inner_lines);
      if (is_escaped) extent = {at + other->end, other->fields, other->inner_lines};
    }
    if (extent.end - at > shape.max_bytes) {
      extent.bad_quote = true;
    } else if (is_open(extent.end)) {
      break;
    }
    const bool is_literal = !is_escaped && quotes.next(at) < line_end &&
                            has_quotes_as_text(text.substr(at), line, extent, shape);
    if (is_literal) extent = {line_end, shape.fields};
    const bool is_valid = !extent.bad_quote && extent.fields == shape.fields;
    const bool is_skipped = is_filler(line, shape, is_valid);
    if (!is_valid && !is_skipped) {
      records.broken.push_back(
          {extent.bad_quote ? Fault::kQuote : Fault::kFields, records.lines, extent.fields});
    }
    const bool is_row = is_valid && !is_skipped;
    const std::size_t end = is_row ? extent.end : line_end;
    const std::size_t next =
        std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size());
    if (!records.rows && (!is_row || is_literal || is_escaped || !extent.gaps.empty()))
      records.rows = text.substr(0, at);
    if (is_row) {
      records.row_lines.push_back(static_cast<std::uint32_t>(records.lines));
      records.row_offsets.push_back(next_offset());
      records.lines += extent.inner_lines;
      if (is_literal) {
        append_in_quotes(*records.rows, line, shape.separator);
      } else if (is_escaped) {
        *records.rows += unescaped;
      } else if (records.rows) {
        append_without(*records.rows, text.substr(at, next - at), extent.gaps);
      }
    }
    at = next;
  }
  records.row_offsets.push_back(next_offset());
  return records;
}

std::string take_records(std::string_view text, std::span<const std::int64_t> starts,
                         std::span<const std::int64_t> ends) {
  if (starts.size() != ends.size()) fail("read", "the sizes differ");
  std::size_t size = 0;
  for (std::size_t i = 0; i < starts.size(); ++i) {
    if (starts[i] < 0 || starts[i] > ends[i] || ends[i] > std::ssize(text))
      fail("read", "record ", i, " is not in the text");
    size += ends[i] - starts[i];
  }
  std::string records;
  records.reserve(size);
  for (std::size_t i = 0; i < starts.size(); ++i)
    records += text.substr(starts[i], ends[i] - starts[i]);
  return records;
}

}  // namespace keyrow::data
