#pragma once

#include "data/loader.h"

namespace lockstep {

// The global batch that follows the cursors: where each sequence lies, and what it holds.
StatusOr<std::string> InspectBatch(const Loader& loader, Cursors cursors, int64_t sequences,
                                   bool json);

}  // namespace lockstep
