#pragma once

#include <cstdint>
#include <string>

namespace lockstep::cpu {

enum class VectorUnit { kBaseline, kAvx2, kAvx512 };

VectorUnit WidestVectorUnit();
std::string ProcessorName();
// An estimate from the nominal clock and the vector unit, for bf16 where the processor has it.
double PeakFlopsOfOneCore();

// What the kernel could give without swapping, within this process's control group.
int64_t AvailableMemory();

std::string HostName();

}  // namespace lockstep::cpu
