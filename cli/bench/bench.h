#pragma once

#include <vector>

#include "config/settings.h"
#include "dist/world.h"

namespace lockstep {

struct BenchOptions {
  std::vector<int64_t> bytes = {64 << 10, 1 << 20, 16 << 20};  // of a collective's larger tensor
  int repeats = 5;
  bool json = false;
  std::string out;
};

// The commands under `lockstep bench`. Collective; all ranks return the same status.
Status BenchKernels(const Settings& settings, int repeats, const World& launched);
Status BenchMachine(const Settings& settings, const BenchOptions& options, const World& launched);
Status BenchCollectives(const Settings& settings, const BenchOptions& options,
                        const World& launched);

}  // namespace lockstep
