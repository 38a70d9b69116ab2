#pragma once

#include "graph/program.h"

namespace lockstep {

// Rewrites a routine that was written as if all state were on the device. Each instruction's
// offloaded operands are fetched while the one before it runs, and put back while the next does.
// With `on_host`, AdamW goes to its state instead: the gradients go out, and the new weights come
// back.
void StreamState(bool on_host, Program& program, Routine& routine);

}  // namespace lockstep
