#pragma once

namespace lockstep {

// As a stream's State: whether the CPU cuts its GEMMs into tiles of a fixed size, for one thread
// each. oneDNN's own cut, and with it the order of its sums, depends on the number of threads.
struct FixedTiles {
  bool on = false;
};

}  // namespace lockstep
