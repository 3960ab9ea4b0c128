// A parallel radix sort of keys. It needs scratch memory of the keys' size.
#pragma once

#include <span>

#include "keyrow/arrays.h"

namespace keyrow {

void sort_keys(std::span<Key> keys);

}  // namespace keyrow
