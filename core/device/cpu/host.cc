#include "core/device/cpu/host.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace lockstep::cpu {
namespace {

// What follows `key` and its separator on the first line that starts with it.
std::string Field(const std::filesystem::path& path, const std::string& key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    return line.substr(std::min(line.find_first_not_of(":\t ", key.size()), line.size()));
  }
  return "";
}

int64_t Number(const std::string& text) { return std::strtoll(text.c_str(), nullptr, 10); }

}  // namespace

VectorUnit WidestVectorUnit() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq")) {
    return VectorUnit::kAvx512;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return VectorUnit::kAvx2;
#endif
  return VectorUnit::kBaseline;
}

std::string ProcessorName() {
  const std::string name = Field("/proc/cpuinfo", "model name");
  return name.empty() ? "CPU" : name;
}

double PeakFlopsOfOneCore() {
  constexpr std::array kFlopsPerCycle = {16, 32, 64};  // two fused multiply-add pipes
  const int64_t megahertz = Number(Field("/proc/cpuinfo", "cpu MHz"));
  const std::string flags = Field("/proc/cpuinfo", "flags");
  double per_cycle = kFlopsPerCycle[static_cast<int>(WidestVectorUnit())];
  if (flags.find("avx512_bf16") != std::string::npos) per_cycle = 128;
  if (flags.find("amx_bf16") != std::string::npos) per_cycle = 1024;
  return per_cycle * 1e6 * static_cast<double>(megahertz > 0 ? megahertz : 3000);
}

int64_t AvailableMemory(const std::string& root) {
  int64_t available = Number(Field(root + "/proc/meminfo", "MemAvailable")) * 1024;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // A line is ID:CONTROLLERS:/GROUP, and has no controllers under cgroup v2.
    const size_t slash = line.find(":/");
    const bool v2 = line.starts_with("0::/");
    if (!v2 && line.substr(0, slash).find("memory") == std::string::npos) continue;
    const std::filesystem::path top = root + (v2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory");
    std::filesystem::path group = line.substr(slash + 2);
    for (bool above_top = false; !above_top; group = group.parent_path()) {
      const int64_t limit = Number(Field(
          top / group / (v2 ? "memory.max" : "memory.limit_in_bytes"), ""));  // "max" reads as 0
      const int64_t used = Number(Field(top / group / "memory.stat", v2 ? "anon " : "total_rss "));
      if (limit > 0) available = std::min(available, limit - used);
      above_top = group.empty();
    }
  }
  return available;
}

int64_t BytesSentOnNetwork() {
  constexpr int kSentColumn = 9;
  std::ifstream table("/proc/net/dev");
  int64_t total = 0;
  for (std::string line; std::getline(table, line);) {
    const size_t colon = line.find(':');
    if (colon == std::string::npos || line.substr(0, colon).ends_with(" lo")) continue;
    std::istringstream columns(line.substr(colon + 1));
    int64_t value = 0;
    for (int i = 0; i < kSentColumn; ++i) columns >> value;
    total += value;
  }
  return total;
}

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace lockstep::cpu
