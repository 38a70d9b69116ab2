#pragma once

#include "train/trainer.h"

namespace lockstep {

// Tries the promise of run.deterministic, which rests on the libraries and the card: runs a step of
// random weights and tokens a few times, and refuses the job if any kernel or collective gives
// other bits. Leaves the state cleared. Collective.
Status CheckRepeatability(Trainer& trainer, const World& world);

}  // namespace lockstep
