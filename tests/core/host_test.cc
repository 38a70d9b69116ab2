#include "core/device/cpu/host.h"

#include <filesystem>

#include "tests/support/files.h"

namespace lockstep::test {
namespace {

TEST(AvailableMemory, IsBoundedByAnyGroupAboveTheProcessInBothVersionsOfCgroups) {
  const Scratch root;
  const auto write = [&](const std::filesystem::path& name, const std::string& text) {
    std::filesystem::create_directories(root.path() / name.parent_path());
    root.Write(name, text);
  };
  write("proc/meminfo", "MemAvailable:  100 kB\n");
  write("sys/fs/cgroup/job/step/memory.max", "max\n");
  write("sys/fs/cgroup/job/memory.max", "9000\n");
  write("sys/fs/cgroup/job/memory.stat", "anon 1000\n");
  write("sys/fs/cgroup/memory/job/step/memory.limit_in_bytes", "9223372036854771712\n");
  write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/job/memory.stat", "rss 0\ntotal_rss 2000\n");
  EXPECT_EQ(cpu::AvailableMemory(root.path()), 102400);
  write("proc/self/cgroup", "0::/job/step\n");
  EXPECT_EQ(cpu::AvailableMemory(root.path()), 8000);
  write("proc/self/cgroup", "5:cpuset:/other\n4:memory:/job/step\n0::/\n");
  EXPECT_EQ(cpu::AvailableMemory(root.path()), 3000);
}

}  // namespace
}  // namespace lockstep::test
