#include "keyrow/data/fields.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/shapes.h"

namespace keyrow::data {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t kStride = 64;    // Bytes that are searched at once.
constexpr std::size_t kCopy = 16;      // A short cell is copied as so many bytes, without a branch.
constexpr std::size_t kUnrolled = 12;  // Ends that are stored without a branch.
constexpr std::size_t kMaxBytes = std::size_t{1} << 30;

// Bit i says whether byte i ends a cell.
std::uint64_t end_bits(const char* bytes, char separator) {
  std::array<std::uint8_t, kStride> flags;  // NOLINT(*-member-init)
  for (std::size_t i = 0; i < kStride; ++i) {
    flags[i] = static_cast<std::uint8_t>(static_cast<int>(bytes[i] == separator) |
                                         static_cast<int>(bytes[i] == '\n') |
                                         static_cast<int>(bytes[i] == '\r'));
  }
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < kStride; i += 8) {
    std::uint64_t eight = 0;
    std::memcpy(&eight, &flags[i], sizeof eight);
    bits |= (eight * 0x0102040810204080 >> 56) << i;  // Gathers each byte's lowest bit.
  }
  return bits;
}

// The places of the bytes that end cells, and then the text's size, up to `count` in all.
std::unique_ptr<std::uint32_t[]> cell_ends(std::string_view text, char separator,
                                           std::size_t count) {
  auto ends = std::make_unique_for_overwrite<std::uint32_t[]>(count + kStride + kUnrolled);
  std::uint32_t* next = ends.get();
  std::uint32_t* const enough = next + count;
  std::uint32_t at = 0;
  for (; next < enough && at + kStride <= text.size(); at += kStride) {
    std::uint64_t bits = end_bits(text.data() + at, separator);
    do {
      for (std::size_t i = 0; i < kUnrolled; ++i) {
        *next = at + std::countr_zero(bits | std::uint64_t{1} << 63);
        next += bits != 0 ? 1 : 0;
        bits &= bits - 1;
      }
    } while (bits != 0);
  }
  for (; next < enough && at < text.size(); ++at) {
    if (text[at] == separator || text[at] == '\n' || text[at] == '\r') *next++ = at;
  }
  while (next < enough) *next++ = text.size();
  return ends;
}

// Calls `visit(row, c, start, size)` for the cell of each wanted[c], row by row.
template <class Visit>
void for_each_cell(std::string_view text, const std::uint32_t* ends, char separator,
                   std::size_t rows, std::size_t fields, std::span<const std::size_t> wanted,
                   const Visit& visit) {
  std::uint32_t line = 0;
  for (std::size_t row = 0; row < rows; ++row) {
    const std::uint32_t last = ends[fields - 1];
    const bool is_whole = line < text.size() && (fields == 1 || ends[fields - 2] < last) &&
                          (last == text.size() || text[last] != separator);
    if (!is_whole) fail("read", "line ", row + 1, " does not have ", fields, " cells");
    for (std::size_t c = 0; c < wanted.size(); ++c) {
      const std::uint32_t start = wanted[c] == 0 ? line : ends[wanted[c] - 1] + 1;
      visit(row, c, start, ends[wanted[c]] - start);
    }
    const std::uint32_t ending = text.substr(last).starts_with("\r\n") ? 2 : 1;
    line = last + ending;
    ends += fields - 1 + ending;
  }
  if (line < text.size()) fail("read", "the text has more than ", rows, " lines");
}

}  // namespace

ColumnBytes split_fields(std::string_view text, char separator, std::size_t fields,
                         std::span<const std::size_t> wanted, MatrixView<std::int32_t> offsets) {
  check_shape("read", "the offsets", offsets, wanted.size(), offsets.columns);
  if (text.size() > kMaxBytes || fields == 0 || fields > kMaxBytes / kCopy / 2 ||
      offsets.columns == 0) {
    fail("read", "the text is too long, or has no fields");
  }
  std::vector<bool> is_wanted(fields);
  for (const std::size_t column : wanted) {
    if (column >= fields || is_wanted[column]) fail("read", "column ", column, " cannot be split");
    is_wanted[column] = true;
  }
  const std::size_t rows = offsets.columns - 1;
  if (rows * fields > text.size() + 1) fail("read", "the text has fewer than ", rows, " lines");
  const auto ends = cell_ends(text, separator, rows * (fields + 1));

  std::vector<std::size_t> places(wanted.size());  // Each column's size, and then its next byte.
  for_each_cell(text, ends.get(), separator, rows, fields, wanted,
                [&](auto, std::size_t c, auto, std::uint32_t size) { places[c] += size; });
  ColumnBytes bytes;
  for (std::size_t c = 0; c < wanted.size(); ++c) {
    offsets.data[c * offsets.stride] = static_cast<std::int32_t>(bytes.size);
    bytes.size += std::exchange(places[c], bytes.size) + kCopy;
  }

  bytes.data = std::make_unique_for_overwrite<char[]>(bytes.size);
  char* const out = bytes.data.get();
  std::size_t* const next = places.data();
  for_each_cell(text, ends.get(), separator, rows, fields, wanted,
                [=](std::size_t row, std::size_t c, std::uint32_t start, std::uint32_t size) {
                  const std::size_t at = next[c];
                  if (size <= kCopy && start + kCopy <= text.size()) {
                    std::memcpy(out + at, text.data() + start, kCopy);
                  } else {
                    std::memcpy(out + at, text.data() + start, size);
                  }
                  next[c] = at + size;
                  offsets.data[c * offsets.stride + row + 1] = static_cast<std::int32_t>(at + size);
                });
  for (const std::size_t end : places) std::memset(out + end, 0, kCopy);
  return bytes;
}

}  // namespace keyrow::data
