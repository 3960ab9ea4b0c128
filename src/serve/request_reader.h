// Reads the cells of a request's JSON, within the limits on requests, and keeps what they point to.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/json_reader.h"
#include "keyrow/serve/endpoint.h"

namespace keyrow::serve {

// Throws checkpoint::Malformed, which names a byte. Its caller knows the field.
class RequestReader : public checkpoint::JsonReader {
 public:
  // Flags for the kinds of JSON values, apart from null.
  enum Kind : std::uint8_t { kString = 1, kWholeNumber = 2, kFraction = 4, kBoolean = 8 };

  explicit RequestReader(std::string_view json);

  // A scalar or a list of them. NaN and Infinity, which Python writes, are numbers. A whole number
  // stays exact at any size.
  Cell cell();

  // The kinds that cell() has read since the last call.
  unsigned take_kinds() { return std::exchange(kinds_, 0); }

  // The next token must start with a quote. The result lives as long as the reader and its text.
  std::string_view kept_string();

  // Passes any value. `depth` arrays and objects are open around it.
  void skip(int depth);
  void check_depth(int depth) const;

  // Counts values against the limit. cell() counts its own.
  void count_values(std::size_t count) {
    if (count > values_left_) refuse_values();
    values_left_ -= count;
  }

  // Both last as long as the reader.
  std::span<Cell> new_cells(std::size_t count);
  std::span<const Cell> kept(std::span<const Cell> cells);

 private:
  [[noreturn]] static void refuse_values();
  Cell scalar();
  Cell numeric_cell();

  std::array<std::byte, 4096> first_block_;
  std::pmr::monotonic_buffer_resource memory_;
  std::string buffer_;
  std::vector<Cell> items_;
  std::size_t values_left_ = kMaxRequestValues;
  unsigned kinds_ = 0;
};

[[noreturn]] void refuse_rows(std::string_view field);

}  // namespace keyrow::serve
