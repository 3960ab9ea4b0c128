// How much more memory this process can touch before Linux kills it.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace keyrow {

struct FreeMemory {
  std::size_t bytes;
  bool by_cgroup;  // A control group's limit leaves less than the machine has.
};

// Reads the machine's figures, and those of the process's control group and all groups above it,
// under cgroup v1 or v2. Swap that may be used and the page cache count as free.
class MemoryGauge {
 public:
  // Finds where control groups are mounted. `root` is put before every path.
  explicit MemoryGauge(std::string root = "");

  // Nothing if no file gives a figure. Groups and their limits can change, so they are read anew
  // each time.
  std::optional<FreeMemory> read() const;

 private:
  struct Mount {
    std::string group;  // The group at the mount's root, without a trailing slash.
    std::string directory;
    bool is_v2;
  };

  // The directories of a group and of those above it, as far as a mount shows them.
  std::vector<std::string> directories_of(const std::string& group, bool is_v2) const;

  std::string root_;
  std::vector<Mount> mounts_;
};

}  // namespace keyrow
