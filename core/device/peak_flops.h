#pragma once

#include <string>

namespace lockstep {

// A GPU's dense bf16 rate with fp32 sums, in FLOP/s: its data sheet's figure, or else what its
// generation's tensor cores do at its boost clock. `capability` is such as 90.
double GpuPeakFlops(const std::string& name, int capability, int sms, double hertz);

}  // namespace lockstep
