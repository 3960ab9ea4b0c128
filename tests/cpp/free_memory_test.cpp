// The memory that is left, read from a tree of files that stands in for /proc and /sys.
#include "base/free_memory.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>

namespace keyrow::test {
namespace {

constexpr const char* kV1Unlimited = "9223372036854771712";

class FreeMemoryFiles : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(root_.data()), nullptr);
    set_swap(0);
  }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text << '\n';
  }
  // The machine has 1,024,000 bytes left, beside its swap.
  void set_swap(int kilobytes) const {
    write("/proc/meminfo", "MemTotal:  4000 kB\nMemAvailable:  1000 kB\nSwapFree:  " +
                               std::to_string(kilobytes) + " kB\nHugePages_Total:  0");
  }
  void group(const std::string& directory, const std::map<std::string, std::string>& files) const {
    const std::string prefix = directory + "/memory.";
    for (const auto& [name, text] : files) write(prefix + name, text);
  }
  void use_v2(const std::string& own) const {
    write("/proc/self/cgroup", "0::" + own);
    write("/proc/self/mountinfo",
          "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
          "30 22 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate");
  }
  // Beside other controllers, and a v2 hierarchy that has none. `top` is what the mount shows.
  void use_v1(const std::string& own, const std::string& top = "/") const {
    write("/proc/self/cgroup", "5:cpu,cpuacct:/other\n4:blkio,memory:" + own + "\n0::/");
    write("/proc/self/mountinfo",
          "31 22 0:27 / /cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
          "32 22 0:28 / /unified rw - cgroup2 cgroup2 rw\n"
          "33 22 0:29 " +
              top + " /cg rw master:7 - cgroup cgroup rw,blkio,memory");
  }

  MemoryGauge gauge() const { return MemoryGauge(root_); }
  static FreeMemory read(const MemoryGauge& gauge) {
    return gauge.read().value_or(FreeMemory{1, false});
  }
  std::size_t left() const { return read(gauge()).bytes; }

 private:
  std::string root_ = testing::TempDir() + "keyrow-memory-XXXXXX";
};

TEST_F(FreeMemoryFiles, WithoutALimitTheMachineDecides) {
  set_swap(1);
  EXPECT_EQ(left(), 1025024);
  use_v2("/job");
  group("/cg/job", {{"max", "max"}, {"current", "900000"}, {"swap.max", "max"}});
  EXPECT_EQ(left(), 1025024);
  group("/cg/job", {{"max", "9000000"}});
  EXPECT_EQ(left(), 1025024);
  use_v1("/job");
  group("/cg/job", {{"limit_in_bytes", kV1Unlimited}, {"usage_in_bytes", "900000"}});
  EXPECT_EQ(left(), 1025024);
  EXPECT_FALSE(read(gauge()).by_cgroup);
  write("/proc/meminfo", "");
  EXPECT_FALSE(gauge().read());
}

TEST_F(FreeMemoryFiles, V2CountsThePageCacheAsFreeAndSharedMemoryAsUsed) {
  use_v2("/");
  group("/cg", {{"max", "10000"},
                {"current", "9990"},
                {"stat",
                 "anon 2000\nfile 7900\nshmem 900\ninactive_file 4000\nactive_file 3000\n"
                 "slab_reclaimable 50"}});
  EXPECT_EQ(left(), 7060);
  EXPECT_TRUE(read(gauge()).by_cgroup);
  group("/cg", {{"current", "20000"}});
  EXPECT_EQ(left(), 0);
  group("/cg", {{"current", "10"}});  // The files are not read at one instant.
  EXPECT_EQ(left(), 10000);
}

TEST_F(FreeMemoryFiles, V2TakesTheTightestOfNestedLimitsAndFollowsChanges) {
  use_v2("/pod/box/job");
  group("/cg/pod/box/job", {{"max", "5000"}, {"current", "1000"}});
  group("/cg/pod/box", {{"max", "max"}, {"current", "1000"}});
  group("/cg/pod", {{"max", "9000"}, {"current", "8000"}});
  group("/cg/other", {{"max", "70"}, {"current", "0"}});
  const MemoryGauge kept = gauge();
  EXPECT_EQ(read(kept).bytes, 1000);
  group("/cg/pod", {{"current", "2000"}});
  EXPECT_EQ(read(kept).bytes, 4000);
  use_v2("/other");
  EXPECT_EQ(read(kept).bytes, 70);
}

TEST_F(FreeMemoryFiles, V2CountsOnlyTheSwapThatItAllows) {
  set_swap(2);
  use_v2("/pod/job");
  group("/cg/pod/job", {{"max", "5000"}, {"current", "1000"}, {"swap.max", "max"}});
  EXPECT_EQ(left(), 4000 + 2048);
  group("/cg/pod", {{"swap.max", "500"}, {"swap.current", "200"}});
  EXPECT_EQ(left(), 4000 + 300);
}

TEST_F(FreeMemoryFiles, V1TakesTheTightestOfNestedLimits) {
  use_v1("/pod/job");
  group("/cg/pod/job", {{"limit_in_bytes", kV1Unlimited},
                        {"usage_in_bytes", "1000"},
                        {"stat", "hierarchical_memory_limit 9000"}});
  group("/cg/pod", {{"limit_in_bytes", "9000"},
                    {"usage_in_bytes", "8900"},
                    {"stat",
                     "inactive_file 1\ntotal_cache 5000\ntotal_inactive_file 2000\n"
                     "total_active_file 1000"}});
  EXPECT_EQ(left(), 3100);
}

TEST_F(FreeMemoryFiles, V1IgnoresAParentThatDoesNotCountItsChildren) {
  use_v1("/pod/job");
  group("/cg/pod/job", {{"limit_in_bytes", "9000"}, {"usage_in_bytes", "1000"}});
  group("/cg/pod", {{"limit_in_bytes", "50"}, {"usage_in_bytes", "0"}, {"use_hierarchy", "0"}});
  EXPECT_EQ(left(), 8000);
}

TEST_F(FreeMemoryFiles, V1InAContainerThatSeesOnlyItsOwnGroup) {
  use_v1("/docker/a b:c", "/docker/a\\040b:c");
  group("/cg", {{"limit_in_bytes", "9000"},
                {"usage_in_bytes", "1000"},
                {"stat", "hierarchical_memory_limit 7000"}});
  EXPECT_EQ(left(), 6000);
  use_v1("/docker/ab", "/docker/a");
  EXPECT_EQ(left(), 1024000);
}

TEST_F(FreeMemoryFiles, V1LimitsMemoryAndSwapTogether) {
  set_swap(2);
  use_v1("/");
  group("/cg", {{"limit_in_bytes", "5000"}, {"usage_in_bytes", "1000"}});
  EXPECT_EQ(left(), 4000 + 2048);
  group("/cg", {{"memsw.limit_in_bytes", "6000"}, {"memsw.usage_in_bytes", "1500"}});
  EXPECT_EQ(left(), 4500);
  group("/cg", {{"swappiness", "0"}});
  EXPECT_EQ(left(), 4000);
}

}  // namespace
}  // namespace keyrow::test
