#include "base/free_memory.h"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <limits>
#include <locale>
#include <map>
#include <sstream>
#include <utility>

namespace keyrow {
namespace {

// cgroup v1 writes "no limit" as a number above this.
constexpr std::size_t kUnlimited = std::size_t{1} << 61;

// A file with a name and a number on each line.
class StatFile {
 public:
  explicit StatFile(const std::string& path) {
    std::ifstream file(path);
    file.imbue(std::locale::classic());
    std::string name;
    for (std::size_t value = 0; file >> name >> value;) {
      values_[name] = value;
      file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
    }
  }

  std::size_t get(const std::string& name, std::size_t absent = 0) const {
    const auto found = values_.find(name);
    return found != values_.end() ? found->second : absent;
  }

 private:
  std::map<std::string, std::size_t> values_;
};

// A file that holds one number. Where v2 has no limit, it holds "max".
std::size_t number_in(const std::string& path, std::size_t absent) {
  std::ifstream file(path);
  std::size_t value = 0;
  return file >> value ? value : absent;
}

// The bytes left under a limit, counting what the kernel can reclaim as free.
std::size_t left_of(std::size_t limit, const std::string& usage_path, std::size_t reclaimable) {
  if (limit >= kUnlimited) return kUnlimited;
  const std::size_t usage = number_in(usage_path, 0);
  return limit - std::min(limit, usage - std::min(usage, reclaimable));
}

// The bytes left under the tightest limits on memory, on swap, and on their sum.
struct FreeBytes {
  std::size_t memory;
  std::size_t swap;
  std::size_t both = kUnlimited;

  std::size_t bytes() const { return std::min(memory + swap, both); }
};

// The page cache is counted by the kernel's lists of file pages. Its figure "file", or "cache" in
// v1, would include shared memory, which cannot be dropped.
void apply_v2(const std::vector<std::string>& directories, FreeBytes& available) {
  for (const std::string& directory : directories) {
    const std::string path = directory + "/memory.";
    if (const std::size_t limit = number_in(path + "max", kUnlimited); limit < kUnlimited) {
      const StatFile stat(path + "stat");
      const std::size_t reclaimable =
          stat.get("active_file") + stat.get("inactive_file") + stat.get("slab_reclaimable");
      available.memory = std::min(available.memory, left_of(limit, path + "current", reclaimable));
    }
    const std::size_t swap_limit = number_in(path + "swap.max", kUnlimited);
    available.swap = std::min(available.swap, left_of(swap_limit, path + "swap.current", 0));
  }
}

void apply_v1(const std::vector<std::string>& directories, FreeBytes& available) {
  for (const std::string& directory : directories) {
    const std::string path = directory + "/memory.";
    const bool is_innermost = &directory == &directories.front();
    if (!is_innermost && number_in(path + "use_hierarchy", 1) == 0) return;
    // These limits include those of the groups above, which a container does not see.
    const StatFile stat(path + "stat");
    const std::size_t limit = std::min(stat.get("hierarchical_memory_limit", kUnlimited),
                                       number_in(path + "limit_in_bytes", kUnlimited));
    if (limit >= kUnlimited) return;
    const std::size_t joint_limit = std::min(stat.get("hierarchical_memsw_limit", kUnlimited),
                                             number_in(path + "memsw.limit_in_bytes", kUnlimited));
    const std::size_t cache = stat.get("total_active_file") + stat.get("total_inactive_file");
    available.memory = std::min(available.memory, left_of(limit, path + "usage_in_bytes", cache));
    available.both =
        std::min(available.both, left_of(joint_limit, path + "memsw.usage_in_bytes", cache));
    if (is_innermost && number_in(path + "swappiness", 1) == 0) available.swap = 0;
  }
}

bool lists_memory(const std::string& commas) {
  return ("," + commas + ",").find(",memory,") != std::string::npos;
}

// mountinfo writes a space or a backslash in a path as a backslash and three octal digits.
std::string unescaped(const std::string& field) {
  std::string path;
  for (std::size_t i = 0; i < field.size(); ++i) {
    if (field[i] == '\\' && i + 3 < field.size()) {
      path +=
          static_cast<char>((field[i + 1] & 7) << 6 | (field[i + 2] & 7) << 3 | (field[i + 3] & 7));
      i += 3;
    } else {
      path += field[i];
    }
  }
  return path;
}

std::string without_last_slash(std::string path) {
  if (path.ends_with('/')) path.pop_back();
  return path;
}

}  // namespace

MemoryGauge::MemoryGauge(std::string root) : root_(std::move(root)) {
  std::ifstream file(root_ + "/proc/self/mountinfo");
  // Each line is: id, parent, device, root, mount point, ..., "-", type, source, options.
  for (std::string line; std::getline(file, line);) {
    if (line.find(" - cgroup") == std::string::npos) continue;
    std::istringstream words(line);
    const std::vector<std::string> fields(std::istream_iterator<std::string>(words), {});
    const bool is_v2 = line.find(" - cgroup2 ") != std::string::npos;
    if (fields.size() < 5 || !(is_v2 || lists_memory(fields.back()))) continue;
    mounts_.push_back(
        {without_last_slash(unescaped(fields[3])), root_ + unescaped(fields[4]), is_v2});
  }
}

std::vector<std::string> MemoryGauge::directories_of(const std::string& group, bool is_v2) const {
  std::vector<std::string> longest;
  if ((group + "/").starts_with("/../")) return longest;  // It lies outside this namespace.
  for (const Mount& mount : mounts_) {
    if (mount.is_v2 != is_v2 || !(group + "/").starts_with(mount.group + "/")) continue;
    std::string path = group.substr(mount.group.size());
    std::vector<std::string> directories = {mount.directory + path};
    while (!path.empty()) {
      path.resize(path.rfind('/'));
      directories.push_back(mount.directory + path);
    }
    if (directories.size() >= longest.size()) longest = std::move(directories);
  }
  return longest;
}

std::optional<FreeMemory> MemoryGauge::read() const {
  const StatFile kilobytes(root_ + "/proc/meminfo");
  const FreeBytes machine = {kilobytes.get("MemAvailable:", kUnlimited >> 10) << 10,
                             kilobytes.get("SwapFree:") << 10};
  FreeBytes available = machine;
  std::ifstream file(root_ + "/proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(file, number, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, group)) {
    if (controllers.empty()) apply_v2(directories_of(without_last_slash(group), true), available);
    if (lists_memory(controllers))
      apply_v1(directories_of(without_last_slash(group), false), available);
  }
  if (available.bytes() >= kUnlimited) return std::nullopt;
  return FreeMemory{available.bytes(), available.bytes() < machine.bytes()};
}

}  // namespace keyrow
