// Counts the cells that this process has converted to keys, numbers or statistics. It shows how
// well the ranks of a job divide a log among them.
#pragma once

#include <atomic>
#include <cstddef>

namespace keyrow::bindings {

inline std::atomic<std::size_t>& converted_cells() {
  static std::atomic<std::size_t> count = 0;
  return count;
}

}  // namespace keyrow::bindings
