#pragma once

#include <string>
#include <vector>

#include "core/status.h"

namespace lockstep {

// What token files hold, end to end. Each word is a file, a folder or a glob, or else sets
// `data.format`. Unless `quick`, it reads every id.
StatusOr<std::string> InspectTokens(const std::vector<std::string>& words, bool quick, bool json);

}  // namespace lockstep
