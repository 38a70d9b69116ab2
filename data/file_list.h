#pragma once

#include <string>
#include <vector>

#include "core/status.h"
#include "data/token_file.h"

namespace lockstep {

// The token files that a path, a glob or a folder means, without empty files and those that only go
// with them. They come in byte order, but for a folder of litData's, which come in its index's.
StatusOr<std::vector<std::string>> ListTokenFiles(const std::string& source);

// Whether ListTokenFiles takes this folder.
bool IsFolderOfTokens(const std::string& path);

// Refuses text that is joined to token files within one source.
Status CheckOneKind(const std::vector<TokenFile>& files);

}  // namespace lockstep
