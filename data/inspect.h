#pragma once

#include "data/loader.h"

namespace lockstep {

// The global batch that follows the cursors: where each sequence lies, and what it holds.
StatusOr<std::string> InspectBatch(const Loader& loader, Cursors cursors, int64_t sequences,
                                   bool json);

// What token files hold, end to end. Each word is a file, a folder or a glob, or else sets
// `data.format`. Unless `quick`, it reads every id.
StatusOr<std::string> InspectTokens(const std::vector<std::string>& words, bool quick, bool json);

}  // namespace lockstep
