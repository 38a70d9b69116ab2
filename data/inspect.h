#pragma once

#include "data/loader.h"

namespace lockstep {

// What the token files hold, end to end. Unless `quick`, it reads every id.
StatusOr<std::string> InspectTokens(const std::vector<std::string>& paths, bool quick, bool json);

// The batch that a loader of one rank reads next: where each sequence lies, and what it holds.
StatusOr<std::string> InspectBatch(Loader& loader, Cursors cursors, int64_t sequences, bool json);

}  // namespace lockstep
