#pragma once

#include <cstdint>
#include <string>

namespace lockstep::cpu {

enum class VectorUnit { kBaseline, kAvx2, kAvx512 };

VectorUnit WidestVectorUnit();
std::string ProcessorName();
// An estimate from the nominal clock and the vector unit, for bf16 where the processor has it.
double PeakFlopsOfOneCore();

// What the kernel could give without swapping, within this process's control group. /proc and /sys
// are looked for below `root`.
int64_t AvailableMemory(const std::string& root = "");

std::string HostName();
// Since they came up, by all interfaces but the loopback. RDMA traffic bypasses these counters.
int64_t BytesSentOnNetwork();

}  // namespace lockstep::cpu
