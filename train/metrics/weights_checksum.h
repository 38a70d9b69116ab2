#pragma once

#include <cstdint>

#include "train/trainer.h"

namespace lockstep {

// A checksum of the master weights, by their tensors' names and their places in those, so that no
// layout changes it. Collective.
uint64_t WeightsChecksum(Trainer& trainer, const World& world);

}  // namespace lockstep
