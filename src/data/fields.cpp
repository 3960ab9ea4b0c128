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

constexpr std::size_t kStride = 64;  // Bytes that are searched at once.
constexpr std::size_t kCopy = 16;    // A short cell is copied as so many bytes, without a branch.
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

// Finds the bytes that end cells, in order. After the last one it gives the text's size.
class CellEnds {
 public:
  CellEnds(std::string_view text, char separator) : text_(text), separator_(separator) {}

  // The next `count` ends, which stay valid until the next call.
  const std::uint32_t* take(std::size_t count) {
    if (filled_ - taken_ < count) refill(count);
    taken_ += count;
    return ends_.data() + taken_ - count;
  }

 private:
  void refill(std::size_t count) {
    constexpr std::size_t kAhead = 2048;  // So that the ends stay in the nearest cache.
    ends_.resize(std::max(ends_.size(), count + kAhead + kStride));
    std::memmove(ends_.data(), ends_.data() + taken_, (filled_ - taken_) * sizeof ends_[0]);
    std::uint32_t* next = ends_.data() + (filled_ - taken_);
    const std::uint32_t* const enough = ends_.data() + count + kAhead;
    for (; next < enough && at_ + kStride <= text_.size(); at_ += kStride) {
      std::uint64_t bits = end_bits(text_.data() + at_, separator_);
      for (; bits != 0; bits &= bits - 1) *next++ = at_ + std::countr_zero(bits);
    }
    for (; next < enough && at_ < text_.size(); ++at_) {
      if (text_[at_] == separator_ || text_[at_] == '\n' || text_[at_] == '\r') *next++ = at_;
    }
    while (next < enough) *next++ = text_.size();
    taken_ = 0;
    filled_ = next - ends_.data();
  }

  std::string_view text_;
  char separator_;
  std::uint32_t at_ = 0;
  std::vector<std::uint32_t> ends_;
  std::size_t taken_ = 0;
  std::size_t filled_ = 0;
};

// Calls `visit(row, c, start, size)` for the cell of each wanted[c], row by row.
template <class Visit>
void for_each_cell(std::string_view text, char separator, std::size_t rows, std::size_t fields,
                   std::span<const std::size_t> wanted, const Visit& visit) {
  CellEnds finder(text, separator);
  std::uint32_t line = 0;
  for (std::size_t row = 0; row < rows; ++row) {
    const std::uint32_t* ends = finder.take(fields);
    const std::uint32_t last = ends[fields - 1];
    const bool is_whole = line < text.size() && (fields == 1 || ends[fields - 2] < last) &&
                          (last == text.size() || text[last] != separator);
    if (!is_whole) fail("read", "line ", row + 1, " does not have ", fields, " cells");
    for (std::size_t c = 0; c < wanted.size(); ++c) {
      const std::uint32_t start = wanted[c] == 0 ? line : ends[wanted[c] - 1] + 1;
      visit(row, c, start, ends[wanted[c]] - start);
    }
    line = text.substr(last).starts_with("\r\n") ? *finder.take(1) + 1 : last + 1;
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

  std::vector<std::size_t> places(wanted.size());  // Each column's size, and then its next byte.
  for_each_cell(text, separator, rows, fields, wanted,
                [&](auto, std::size_t c, auto, std::uint32_t size) { places[c] += size; });
  ColumnBytes bytes;
  for (std::size_t c = 0; c < wanted.size(); ++c) {
    offsets.data[c * offsets.stride] = static_cast<std::int32_t>(bytes.size);
    bytes.size += std::exchange(places[c], bytes.size) + kCopy;
  }

  bytes.data = std::make_unique_for_overwrite<char[]>(bytes.size);
  char* const out = bytes.data.get();
  std::size_t* const next = places.data();
  for_each_cell(text, separator, rows, fields, wanted,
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
