// The format of the messages between a Route and a Service.
//
// Keys are made distinct within a group: all features of one table in a pooled lookup, and each
// feature on its own in a lookup of sequences, whose outputs get their gradients one by one.
//
// From one rank to another go a header and then keys. The header is the place, in floats, at which
// the asking rank will put the answer; a bound on the repeats of any key; and each group's number
// of keys. The keys come group by group, and after them the repeats of those groups whose tables
// count. Rows come back in the same order, and gradients go out in it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backend/routing.h"
#include "keyrow/shard/route.h"

namespace keyrow::shard {

constexpr std::size_t kHeaderPlace = 0;
constexpr std::size_t kHeaderRepeats = 1;
constexpr std::size_t kHeaderCounts = 2;

std::vector<KeyGroup> groups_of(std::span<const Feature> features, bool pooled);

// Where the parts of one rank's messages lie. A group's rows start at a multiple of their dim in
// the asking rank's memory, so that it can number the rows from all ranks as those of one matrix.
struct Layout {
  struct Part {
    std::size_t count;
    std::size_t keys;  // These three count from the start of their message.
    std::size_t repeats;
    std::size_t rows;
  };

  Layout(std::span<const KeyGroup> groups, std::span<const std::int64_t> header);

  std::size_t start;
  std::vector<Part> parts;
  std::size_t words = 0;
  std::size_t floats = 0;
};

MessageSizes sizes_of(std::span<const Layout> layouts);

}  // namespace keyrow::shard
