// Sorts many keys, with as much scratch memory again.
#pragma once

#include <span>

#include "keyrow/arrays.h"

namespace keyrow {

void sort_keys(std::span<Key> keys);

}  // namespace keyrow
