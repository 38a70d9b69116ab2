#include "graph/ops/relay.h"

#include "graph/emitter.h"

namespace lockstep {

std::vector<kernels::DocumentStarts> Relay::Spans(const Emitter& e) const {
  return {{e.io().ends(e.sequences()), 0, e.Input(0).rows / e.sequences()}};
}

}  // namespace lockstep
