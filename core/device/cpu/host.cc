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

int64_t AvailableMemory() {
  int64_t available = Number(Field("/proc/meminfo", "MemAvailable")) * 1024;
  const std::filesystem::path root = "/sys/fs/cgroup";
  std::filesystem::path group = Field("/proc/self/cgroup", "0::/");
  for (bool above_root = false; !above_root; group = group.parent_path()) {
    const int64_t limit = Number(Field(root / group / "memory.max", ""));  // "max" reads as 0
    const int64_t used = Number(Field(root / group / "memory.stat", "anon "));
    if (limit > 0) available = std::min(available, limit - used);
    above_root = group.empty();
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
