#pragma once

#include "train/metrics/profile.h"
#include "train/trainer.h"

namespace lockstep {

// A few timed steps of a model on random tokens.
struct KernelSample {
  // One micro-batch, through two blocks unless the settings give a depth.
  static Settings SettingsLike(Settings settings);
  // Collective. The device and the world must outlive it.
  static StatusOr<KernelSample> Take(Job job, Device& device, const World& world, int steps);

  std::unique_ptr<Trainer> trainer;
  std::unique_ptr<Profile> profile;
};

}  // namespace lockstep
