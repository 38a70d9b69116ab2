#pragma once

#include "data/loader.h"

namespace lockstep {

// The batch that a loader of one rank reads next: where each sequence lies, and what it holds.
StatusOr<std::string> InspectBatch(Loader& loader, Cursors cursors, int64_t sequences, bool json);

}  // namespace lockstep
