// Reads the keys out of an index, on all threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu/key_index.h"

namespace keyrow::cpu {

// Row r is left out if `bytes[r]` has one of `bits`. If `bits` is 0, `bytes` may be null.
struct Skipped {
  const std::uint8_t* bytes;
  std::uint8_t bits;
};

// As Store::list_keys. The cursor counts lines.
std::size_t list_keys(const KeyIndex& index, Skipped skipped, std::uint64_t& cursor,
                      std::span<Key> buffer);

}  // namespace keyrow::cpu
