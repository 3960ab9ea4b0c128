// Reads the keys out of an index, on all threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu/key_index.h"

namespace keyrow::cpu {

// Rows whose byte has one of `bits` are left out. Without bits, no byte is read.
struct Skipped {
  const std::uint8_t* bytes;
  std::uint8_t bits;
};

// As Store::list_keys. The cursor counts lines.
std::size_t list_keys(const KeyIndex& index, Skipped skipped, std::uint64_t& cursor,
                      std::span<Key> room);

}  // namespace keyrow::cpu
