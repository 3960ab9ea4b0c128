// XXH64 with seed 0, after the xxHash specification.
#pragma once

#include <cstdint>
#include <string_view>

namespace keyrow {

std::uint64_t xxh64(std::string_view bytes);

}  // namespace keyrow
