// The libFuzzer target of `make fuzz`.
#include "parsers.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  keyrow::fuzz::parse_all_ways(std::string(reinterpret_cast<const char*>(data), size));
  return 0;
}
