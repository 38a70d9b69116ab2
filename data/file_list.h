#pragma once

#include <string>
#include <vector>

#include "core/status.h"
#include "data/token_file.h"

namespace lockstep {

// The token files that a path or a glob means, in byte order, without the files that go with them.
StatusOr<std::vector<std::string>> ListTokenFiles(const std::string& source);

// Refuses text that is joined to token files within one source.
Status CheckOneKind(const std::vector<TokenFile>& files);

}  // namespace lockstep
