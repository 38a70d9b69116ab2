#pragma once

#include <vector>

#include "config/settings.h"
#include "dist/world.h"
#include "train/metrics/profile.h"
#include "train/trainer.h"

namespace lockstep {

struct BenchOptions {
  std::vector<int64_t> bytes = {64 << 10, 1 << 20, 16 << 20};  // of a collective's larger tensor
  int repeats = 5;
  bool json = false;
  std::string out;
};

// A few timed steps of a model on random tokens.
struct KernelSample {
  // One micro-batch, through two blocks unless the settings give a depth.
  static Settings SettingsLike(Settings settings);
  // Collective. The device and the world must outlive it.
  static StatusOr<KernelSample> Take(Job job, Device& device, const World& world, int steps);

  std::unique_ptr<Trainer> trainer;
  std::unique_ptr<Profile> profile;
};

// The commands under `lockstep bench`. Collective; all ranks return the same status.
Status BenchKernels(const Settings& settings, const BenchOptions& options, const World& launched);
Status BenchMachine(const Settings& settings, const BenchOptions& options, const World& launched);
Status BenchCollectives(const Settings& settings, const BenchOptions& options,
                        const World& launched);

}  // namespace lockstep
