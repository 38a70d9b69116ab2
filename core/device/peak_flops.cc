#include "core/device/peak_flops.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include <utility>

namespace lockstep {
namespace {

// The cards that their SMs and clock would misjudge, in TFLOP/s. The first that matches counts.
constexpr std::pair<const char*, double> kDataSheets[] = {
    {"H100 PCIe", 756}, {"H800 PCIe", 756}, {"H100 NVL", 835}, {"H200 NVL", 835},
    {"H100", 989},      {"H200", 989},      {"H800", 989},     {"GH200", 989},
    {"H20", 148},       {"A100", 312},      {"A10G", 70},      {"L40", 181},
    {"B200", 2250},     {"B300", 2250},     {"GB200", 2500},   {"GB300", 2500},
};

// Of one SM.
int FlopsInACycle(int capability, bool is_geforce) {
  if (capability == 80) return 2048;
  if (capability / 10 == 9) return 4096;
  if (capability / 10 == 10) return 8192;
  return is_geforce ? 512 : 1024;  // a GeForce sums in fp32 at half the rate
}

}  // namespace

double GpuPeakFlops(const std::string& name, int capability, int sms, double hertz) {
  const std::string words = " " + absl::StrReplaceAll(name, {{"-", " "}}) + " ";
  const auto has = [&](const std::string& card) {
    return absl::StrContains(words, " " + card + " ");
  };
  for (const auto& [card, tflops] : kDataSheets) {
    if (has(card) && !has("MIG")) return tflops * 1e12;
  }
  return FlopsInACycle(capability, has("GeForce")) * hertz * sms;
}

}  // namespace lockstep
