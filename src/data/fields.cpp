#include "keyrow/data/fields.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/error.h"
#include "base/shapes.h"
#include "base/xxh64.h"
#include "data/scaling.h"
#include "data/short_cells.h"
#include "data/text.h"

namespace keyrow::data {
namespace {

constexpr std::size_t kStride = 64;    // Bytes that are searched at once.
constexpr std::size_t kCopy = 16;      // A short cell is copied as so many bytes, without a branch.
constexpr std::size_t kUnrolled = 8;   // Ends that are stored without a branch.
constexpr std::size_t kTileRows = 32;  // Their text stays in cache while each column is read.
constexpr std::size_t kMaxBytes = std::size_t{1} << 30;

// Bit i says whether byte i ends a cell.
std::uint64_t end_bits(const char* bytes, char separator) {
  std::uint64_t bits = 0;
#ifdef __SSE2__
  for (std::size_t i = 0; i < kStride; i += 16) {
    const __m128i part = _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes + i));
    const auto is = [&](char c) { return _mm_cmpeq_epi8(part, _mm_set1_epi8(c)); };
    const int found =
        _mm_movemask_epi8(_mm_or_si128(is(separator), _mm_or_si128(is('\n'), is('\r'))));
    bits |= static_cast<std::uint64_t>(found) << i;
  }
#else
  std::array<char, kStride> flags;  // NOLINT(*-member-init)
  for (std::size_t i = 0; i < kStride; ++i) {
    flags[i] =
        static_cast<char>(static_cast<int>(bytes[i] == separator) |
                          static_cast<int>(bytes[i] == '\n') | static_cast<int>(bytes[i] == '\r'));
  }
  for (std::size_t i = 0; i < kStride; i += 8)
    bits |= (word_at(&flags[i]) * 0x0102040810204080 >> 56) << i;  // Each byte's lowest bit.
#endif
  return bits;
}

// std::popcount is a call into a library unless the processor is known to have the instruction.
std::size_t count_bits(std::uint64_t bits) {
  bits -= bits >> 1 & 0x5555555555555555;
  bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
  return ((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

// -1, the places of the bytes that end cells, and then the text's size: `count` after the first.
Block cell_ends(std::string_view text, char separator, std::size_t count) {
  Block ends(1 + count + kStride + kUnrolled, sizeof(std::uint32_t));
  auto* next = static_cast<std::uint32_t*>(ends.data());
  *next++ = ~std::uint32_t{0};
  std::uint32_t* const enough = next + count;
  std::uint32_t at = 0;
  for (; next < enough && at + kStride <= text.size(); at += kStride) {
    std::uint64_t bits = end_bits(text.data() + at, separator);
    std::uint32_t* out = next;
    next += count_bits(bits);
    do {
      for (std::size_t i = 0; i < kUnrolled; ++i) {
        *out++ = at + std::countr_zero(bits | std::uint64_t{1} << 63);
        bits &= bits - 1;
      }
    } while (out < next);
  }
  for (; next < enough && at < text.size(); ++at) {
    if (text[at] == separator || text[at] == '\n' || text[at] == '\r') *next++ = at;
  }
  while (next < enough) *next++ = text.size();
  return ends;
}

// Whether ShortDigits may read this cell of the text.
bool is_short(std::string_view cell, std::string_view text) {
  return cell.size() <= kWordBytes &&
         text.data() + text.size() - cell.data() >= static_cast<std::ptrdiff_t>(kWordBytes);
}

}  // namespace

Fields::Fields(std::string_view text, char separator, std::size_t fields, std::size_t rows)
    : text_(text), fields_(fields) {
  if (text.size() > kMaxBytes || fields == 0 || fields > kMaxBytes / kCopy / 2)
    fail("read", "the text is too long, or has no fields");
  if (rows > (text.size() + 1) / fields) fail("read", "the text has fewer than ", rows, " lines");
  ends_ = cell_ends(text, separator, rows * (fields + 1));
  firsts_.resize(rows);
  std::uint32_t line = 0;
  std::uint32_t first = 0;
  for (std::size_t row = 0; row < rows; ++row) {
    const std::uint32_t last = ends()[first + fields];
    const bool is_whole = line < text.size() &&
                          (fields == 1 || ends()[first + fields - 1] < last) &&
                          (last == text.size() || text[last] != separator);
    if (!is_whole) fail("read", "line ", row + 1, " does not have ", fields, " cells");
    const bool is_crlf = last + 1 < text.size() && text[last] == '\r' && text[last + 1] == '\n';
    firsts_[row] = first;
    line = last + (is_crlf ? 2 : 1);
    first += fields + (is_crlf ? 1 : 0);
  }
  if (line < text.size()) fail("read", "the text has more than ", rows, " lines");
}

void Fields::check_field(std::size_t index) const {
  if (index >= fields_) fail("read", "there is no column ", index, " among ", fields_);
}

template <class Visit>
void Fields::for_each_tile(std::size_t columns, const Visit& visit) const {
  const auto start_of = [&](std::size_t row) -> std::size_t {
    return row < rows() ? ends()[firsts_[row]] + 1U : text_.size();
  };
  // A walk down a column is no pattern that the processor foresees. So each column fetches a part
  // of the next tile, unless the columns are too few to need most of it.
  const bool fetches = 4 * columns >= fields_;
  for (std::size_t begin = 0; begin < rows(); begin += kTileRows) {
    const std::size_t end = std::min(begin + kTileRows, rows());
    std::size_t ahead = start_of(end);
    const std::size_t last = start_of(end + kTileRows);
    const std::size_t part = fetches ? (last - ahead) / columns + 1 : 0;
    for (std::size_t c = 0; c < columns; ++c) {
      for (const std::size_t stop = std::min(ahead + part, last); ahead < stop; ahead += kStride)
        __builtin_prefetch(text_.data() + ahead);
      visit(c, begin, end);
    }
  }
}

template <class Visit>
void Fields::for_each_cell(std::size_t index, std::size_t begin, std::size_t end,
                           const Visit& visit) const {
  const char* const text = text_.data();
  const std::uint32_t* const column = ends() + index;
  const std::uint32_t* const firsts = firsts_.data();
  for (std::size_t row = begin; row < end; ++row) {
    const std::uint32_t* const before = column + firsts[row];
    const std::uint32_t start = before[0] + 1;
    visit(row, std::string_view(text + start, before[1] - start));
  }
}

ColumnBytes Fields::split(std::span<const std::size_t> wanted,
                          MatrixView<std::int32_t> offsets) const {
  check_shape("read", "the offsets", offsets, wanted.size(), rows() + 1);
  std::vector<bool> is_wanted(fields_);
  for (const std::size_t column : wanted) {
    check_field(column);
    if (is_wanted[column]) fail("read", "column ", column, " is wanted twice");
    is_wanted[column] = true;
  }
  std::vector<std::size_t> sizes(wanted.size());
  for_each_tile(wanted.size(), [&](std::size_t c, std::size_t begin, std::size_t end) {
    std::size_t size = 0;
    for_each_cell(wanted[c], begin, end, [&](auto, std::string_view cell) { size += cell.size(); });
    sizes[c] += size;
  });
  ColumnBytes bytes;
  for (std::size_t c = 0; c < wanted.size(); ++c) {
    offsets.data[c * offsets.stride] = static_cast<std::int32_t>(bytes.size);
    bytes.size += sizes[c] + kCopy;
  }

  bytes.data = std::make_unique_for_overwrite<char[]>(bytes.size);
  char* const out = bytes.data.get();
  const char* const text_end = text_.data() + text_.size();
  for_each_tile(wanted.size(), [&](std::size_t c, std::size_t begin, std::size_t end) {
    std::int32_t* const column = offsets.data + c * offsets.stride;
    std::size_t at = column[begin];
    for_each_cell(wanted[c], begin, end, [&](std::size_t row, std::string_view cell) {
      if (cell.size() <= kCopy && static_cast<std::size_t>(text_end - cell.data()) >= kCopy) {
        std::memcpy(out + at, cell.data(), kCopy);
      } else {
        std::memcpy(out + at, cell.data(), cell.size());
      }
      at += cell.size();
      column[row + 1] = static_cast<std::int32_t>(at);
    });
  });
  for (std::size_t c = 0; c < wanted.size(); ++c)
    std::memset(out + offsets.data[c * offsets.stride + rows()], 0, kCopy);
  return bytes;
}

std::optional<std::pair<std::size_t, std::size_t>> Fields::read_ids(std::span<const Field> columns,
                                                                    MatrixView<Key> keys) const {
  check_shape("read", "the keys", keys, columns.size(), rows());
  for (const Field& column : columns) check_field(column.index);
  std::optional<std::pair<std::size_t, std::size_t>> rounded;
  const std::string_view text = text_;
  for_each_tile(columns.size(), [&](std::size_t c, std::size_t begin, std::size_t end) {
    const CellRules& rules = *columns[c].rules;
    const bool is_plain = !rules.has_marks();
    Key* const out = keys.data + c * keys.stride;
    for_each_cell(columns[c].index, begin, end, [&](std::size_t row, std::string_view cell) {
      // A word's first byte is no space, since a space is like a sign in that test.
      if (is_plain && starts_like_a_word(cell) && !is_space(cell.back())) {
        out[row] = static_cast<Key>(xxh64_inline(cell));
      } else if (cell.empty()) {
        out[row] = rules.missing_key();
      } else if (is_plain && is_short(cell, text) && ShortDigits(cell).is_valid() &&
                 (cell[0] != '0' || cell.size() == 1)) {
        out[row] = ShortDigits(cell).value();
      } else {
        const Id id = rules.id(Cell(cell));
        out[row] = id.key;
        if (id.is_rounded && (!rounded || c < rounded->first)) rounded = {c, row};
      }
    });
  });
  return rounded;
}

void Fields::read_numbers(std::span<const Field> columns, bool logarithm, double missing,
                          MatrixView<float> values) const {
  check_shape("read", "the values", values, rows(), columns.size());
  for (const Field& column : columns) check_field(column.index);
  // What an empty cell gives, and then each small whole number.
  std::array<float, 1 + kSmallNumbers> known = {scaled<float>(std::nullopt, logarithm, missing)};
  for (std::size_t n = 0; n < kSmallNumbers; ++n)
    known[1 + n] = scaled<float>(static_cast<double>(n), logarithm, missing);
  const std::string_view text = text_;
  for_each_tile(columns.size(), [&](std::size_t c, std::size_t begin, std::size_t end) {
    const CellRules& rules = *columns[c].rules;
    const bool is_plain = !rules.has_marks();
    float* const out = values.data + c;
    const std::size_t stride = values.stride;
    for_each_cell(columns[c].index, begin, end, [&](std::size_t row, std::string_view cell) {
      if (is_plain && is_short(cell, text) && ShortDigits(cell).is_valid()) {
        const std::uint32_t n = ShortDigits(cell).value();
        out[row * stride] = n < kSmallNumbers ? known[n + (cell.empty() ? 0 : 1)]
                                              : scaled<float>(n, logarithm, missing);
      } else {
        out[row * stride] = scaled<float>(rules.number(Cell(cell)), logarithm, missing);
      }
    });
  });
}

}  // namespace keyrow::data
