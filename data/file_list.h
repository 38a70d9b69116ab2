#pragma once

#include <string>
#include <vector>

#include "core/status.h"

namespace lockstep {

// The token files that a path or a glob means, in byte order, without the files that go with them.
StatusOr<std::vector<std::string>> ListTokenFiles(const std::string& source);

}  // namespace lockstep
